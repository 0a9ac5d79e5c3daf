#include "head/machine_list.h"

#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/sha256.h"

namespace baton {

std::filesystem::path MachineList::path_for(const std::filesystem::path& cache_dir,
                                            const ClusterKey& key) {
  return cache_dir_or_default(cache_dir) / "machines" / "v1" /
         (sha256(key.certificate).substr(0, 16) + ".json");
}

MachineList MachineList::read(const std::filesystem::path& path) try {
  if (!std::filesystem::exists(path)) return {};
  const Json file = Json::parse(read_bytes(path));
  MachineList list{.removed = file.at("removed"), .used_tokens = file.at("used_tokens")};
  for (const Json& one : file.at("machines")) {
    list.machines.push_back(
        {one.at("id"), one.at("name"), Address::parse(one.at("address").get<std::string>())});
  }
  return list;
} catch (const std::exception& error) {
  fail(ErrorKind::kUnavailable,
       "cannot read the list of machines {}: {}; without that file they come back by themselves, "
       "but removals and used tokens are forgotten",
       path.string(), error.what());
}

void MachineList::write(const std::filesystem::path& path) const {
  Json file = {{"machines", Json::array()}, {"removed", removed}, {"used_tokens", used_tokens}};
  for (const auto& [id, name, address] : machines)
    file["machines"].push_back({{"id", id}, {"name", name}, {"address", address.to_string()}});
  replace_privately(path, serialize(file));
}

}  // namespace baton
