#include "cli/settings.h"

#include <algorithm>
#include <iostream>

#include "base/fail.h"
#include "base/machine.h"
#include "cli/model_tables.h"
#include "cli/serve_flags.h"
#include "cli/sources.h"
#include "cli/table.h"
#include "llama/versions.h"

namespace baton::cli {
namespace {

void add_worker_flags(Flags& flags, WorkerSettings& settings) {
  flags.begin_group("The worker");
  flags
      .add("--join", settings.worker.join_token,
           "Join a head with a token from `baton invite`, and remember it in --cache-dir")
      .secret();
  flags.add_bare("--rejoin", settings.worker.rejoins, "Work for the head that was joined before");
  flags.add("--listen", settings.worker.listen,
            "The address to listen on, as host:port; beyond loopback, with a key. With a head "
            "joined, the default is 0.0.0.0");
  add_cluster_key_flag(flags, settings.worker.cluster_key);
  flags.add_bare("--insecure", settings.worker.insecure,
                 "Listen beyond loopback without a key, for anyone to use and overhear");
  flags.add("--health-listen", settings.worker.health_listen,
            "Also answer gRPC health checks, and nothing else, without TLS on this host:port");
  flags.add("--group-port", settings.worker.group_port, 0, 65535,
            "The port that is open while a group is being formed (0: any free one)");
  flags.add_seconds("--grace", settings.worker.grace,
                    "Seconds for which the layers are kept for a head that has vanished");
  flags.add_seconds("--drain-timeout", settings.drain_timeout,
                    "Seconds after SIGTERM for the head to move off this worker");
  flags.add("--cache-dir", settings.worker.cache_dir,
            "Where layers are kept for the next start (default: ~/.cache/baton)");
  flags.add_size("--cache-size", settings.worker.cache_bytes, "The most that they may take there");
  add_compute_flags(flags, settings.worker.compute);
  flags.add_bare("--child", settings.is_child, "").hidden().is_action = true;
}

void add_key_flags(Flags& flags, KeySettings& key) {
  flags.add("--file", key.file, "The file to make, which must not exist").positional().is_action =
      true;
}

void add_invite_flags(Flags& flags, InviteSettings& invite) {
  flags
      .add("--head", invite.head,
           "The head's --cluster-listen, as the new machine reaches it, as host:port")
      .positional()
      .is_action = true;
  flags.add_seconds("--expires", invite.lifetime, "Seconds for which the token is good");
  add_serve_flags(flags, invite.serve);
  flags.hide_all_but({"head", "expires", "cluster-key"});
}

void add_plan_flags(Flags& flags, PlanSettings& plan) {
  flags.add_bare("--json", plan.as_json, "Print the plan as JSON");
  add_serve_flags(flags, plan.serve);
}

void add_doctor_flags(Flags& flags, DoctorSettings& doctor) {
  flags.add_bare("--json", doctor.as_json, "Print the findings as JSON");
  add_serve_flags(flags, doctor.serve);
  flags.hide_all_but({"json", "workers", "cluster-key", "cache-dir", "threads", "memory",
                      "gpu-memory", "device", "kernels", "cache-type-k", "cache-type-v"});
}

/// Any other flag is the service's own.
void add_service_flags(Flags& flags, ServiceSettings& service) {
  flags.add_bare("--print", service.only_prints, "Only show the unit").is_action = true;
  flags
      .add_choice<std::optional<bool>>("--scope", service.is_system,
                                       {{"user", false}, {"system", true}},
                                       "Whose it is: user, or system (default: system for root)")
      .is_action = true;
  flags
      .add_choice<bool>("--manager", service.is_for_launchd,
                        {{"systemd", false}, {"launchd", true}},
                        "What is to run it: systemd or launchd")
      .is_action = true;
}

void add_verify_flags(Flags& flags, VerifySettings& verify) {
  add_model_flags(flags, verify.model);
  flags.add("--split", verify.split,
            "The cuts to verify (default: the legal one nearest the middle)");
  flags.add("--groups", verify.groups,
            "The stages to verify, each with its members' shares, such as 1:2,1");
  flags.add("--tokens", verify.tokens, "The prompt's length");
  flags.add_bare("--restore", verify.restores,
                 "Also save and restore the KV cache, as the store does");
  add_threads_flag(flags, verify.threads);
  add_log_flags(flags);
}

void add_pull_flags(Flags& flags, PullSettings& pull) {
  add_model_flags(flags, pull.model).positional();
  flags.add_bare(
      "--own-cache", pull.is_own,
      "Keep it in --cache-dir, where `baton rm` can delete it, and not in Hugging Face's cache");
}

/// They take all of `serve`'s settings, so that its file tells them its models and its workers.
template <CatalogSettings::Action action>
void add_catalog_flags(Flags& flags, CatalogSettings& settings) {
  using enum CatalogSettings::Action;
  settings.action = action;
  if (action != kList) {
    flags.add("--name", settings.name, "The model, as `baton list` has it").positional().is_action =
        true;
  }
  add_serve_flags(flags, settings.serve);
  flags.hide_all_but({"name", "cache-dir", "models-dir", "workers", "cluster-key"});
  flags.begin_group("Output");
  if (action != kRemove) flags.add_bare("--json", settings.as_json, "Print it as JSON");
}

template <typename Client>
void add_client_flags(Flags& flags, Client& client) {
  flags.add("--url", client.url, "An OpenAI-compatible server").positional();
  if constexpr (requires { client.model; })
    flags.add("--model-name", client.model, "The model to ask for (default: the server's first)");
  // A list, so that the server's variable and file serve its clients too.
  const auto keep_first = [&client](const std::string& key) {
    if (client.api_key.empty()) client.api_key = key;
  };
  flags
      .add_with("--api-key", ValueKind::kList, keep_first,
                "Sent as a bearer token; of several, the first")
      .secret();
}

void add_chat_flags(Flags& flags, TerminalChatSettings& chat) {
  add_client_flags(flags, chat);
  flags.add("--system", chat.system, "The system prompt");
}

void add_running_flags(Flags& flags, RunningSettings& settings) {
  add_client_flags(flags, settings);
  flags.add_bare("--json", settings.as_json, "Print them as JSON");
}

void add_bench_flags(Flags& flags, LoadSettings& load) {
  add_client_flags(flags, load);
  std::vector<std::pair<std::string, std::string>> workloads;
  for (const std::string& name : workload_names()) workloads.emplace_back(name, name);
  flags.add_choice("--workload", load.workload, workloads,
                   "What each client sends: chat, long-prompt or agent");
  flags.add("--clients", load.clients, 1, 1024, "Clients at once");
  flags.add("--rounds", load.rounds, 1, 100'000,
            "Conversations that each client holds, one after another");
  flags.add_switch("--ignore-eos", load.ignore_eos,
                   "Ask for full-length replies, which not every server understands");
  flags.add_bare("--json", load.as_json, "Print the results as JSON");
}

/// The flags of every command. They are looked for by their keys, and store nothing.
void add_common_flags(Flags& flags) {
  flags.begin_group("Every command");
  const auto add = [&flags](const char* names, ValueKind kind, const char* help) {
    flags.add_with(
             names, kind, [](const std::string&) {}, help)
        .is_action = kind == ValueKind::kBare;
  };
  add("--config", ValueKind::kPath, "A TOML file of settings, whose keys are the long names");
  add("--print-config", ValueKind::kBare, "Print every setting and its source as TOML, and end");
  add("--version", ValueKind::kBare, "Print the version, and end");
  add("-h,--help,--usage", ValueKind::kBare, "Print this, and end");
}

/// Every command, with the settings that its flags fill in.
class CommandTable {
 public:
  CommandTable() {
    using enum CatalogSettings::Action;
    add("serve", "Serve models: the API, the chat page and the last layers", add_serve_flags,
        {{"hf:ibm-granite/granite-4.0-350m", "one model, on this machine"},
         {"-m big.gguf --workers a:9400,b:9400", "split with two workers"},
         {"--cluster-key baton.key --cluster-listen 0.0.0.0:9339", "with those that join"},
         {"--models-dir ~/models", "several, each loaded when asked for"},
         {"--allow-pull --port 11434", "in Ollama's place"}});
    add("worker", "Lend this machine to a server", add_worker_flags,
        {{"--join TOKEN", "with a token from `baton invite`"},
         {"--rejoin", "the next time"},
         {"--listen 0.0.0.0:9400 --cluster-key baton.key", "for a server that lists it"}});
    add("key", "Make a cluster key", add_key_flags, {{"baton.key", "once for a cluster"}});
    add("invite", "Print a token with which one machine can join", add_invite_flags,
        {{"desk:9339 --cluster-key baton.key", "for the server on desk"}})
        .follows = "serve";
    add("service", "Have the system keep a server or a worker running", add_service_flags,
        {{"install worker --join TOKEN", "join now, and after each restart"},
         {"install serve --config baton.toml", "with any flags of serve"},
         {"remove worker", "stop it for good"}});
    add("doctor", "Check this machine's devices, and its links", add_doctor_flags,
        {{"--workers a:9400,b:9400", "and the links to and between those"},
         {"--cluster-key baton.key", "the same for the machines that have joined"}})
        .follows = "serve";
    add("plan", "Show who would hold which layers; takes the flags of serve", add_plan_flags,
        {{"hf:owner/name --workers a:9400", "what fits, before any download"}})
        .follows = "serve";
    add("verify", "Check that a split gives the whole model's logits", add_verify_flags,
        {{"-m model.gguf", "cut in the middle"}});
    add("pull", "Download and convert a model, and print its path", add_pull_flags,
        {{"hf:owner/name:Q4_K_M", "one quantization"}});
    add("list", "List the models on this machine, and their disk use", add_catalog_flags<kList>,
        {{"--workers a:9400", "with that worker's layers"}})
        .follows = "serve";
    add("show", "Describe one model", add_catalog_flags<kShow>,
        {{"granite4:350m", "one that Ollama has"}})
        .follows = "serve";
    add("rm", "Delete a model from Baton's own cache, and its layers", add_catalog_flags<kRemove>,
        {{"owner/name:Q4_K_M --workers a:9400", "on that worker too"}})
        .follows = "serve";
    add("ps", "List the models that a server has loaded", add_running_flags,
        {{"http://head:9337", "another machine's"}});
    add("chat", "Talk to a running server in the terminal", add_chat_flags,
        {{"--system 'Be brief.'", "with this machine's server"}});
    add("bench", "Put load on any OpenAI-compatible server, and time it", add_bench_flags,
        {{"--workload agent --clients 4", "four coding agents"}});
  }

  const Subcommands& all() const { return commands_; }

  std::pair<const Subcommand&, Command&> find(const std::string& name) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      if (commands_[i].name == name) return {commands_[i], settings_[i]};
      names.push_back(commands_[i].name);
    }
    if (name.empty() || name.starts_with('-')) {
      fail(ErrorKind::kInvalidArgument,
           "give a command, such as `baton serve`; see `baton --help`");
    }
    const std::string close = nearest(name, names);
    fail(ErrorKind::kInvalidArgument, "there is no command '{:.100}'; {}", name,
         close.empty() ? "see `baton --help`" : fmt::format("did you mean `baton {}`?", close));
  }

 private:
  template <typename Settings>
  Subcommand& add(const char* name, const char* summary, void (*add_flags)(Flags&, Settings&),
                  std::vector<Example> examples) {
    Subcommand& command = commands_.emplace_back(Subcommand{name, summary, std::move(examples)});
    add_flags(command.flags, std::get<Settings>(settings_.emplace_back(Settings{})));
    add_common_flags(command.flags);
    return command;
  }

  Subcommands commands_;
  std::deque<Command> settings_;
};

NothingToDo print(const std::string& text) {
  std::cout << text;
  return {};
}

std::string release_line() {
  return fmt::format("baton {} (llama.cpp {})\n", version(), llama_build());
}

std::string overview(const Subcommands& commands) {
  std::string text =
      "Runs language models across several machines, behind the APIs of OpenAI, Anthropic and "
      "Ollama.\n\n"
      "usage: baton COMMAND [FLAGS]\n\n";
  for (const Subcommand& command : commands)
    text += fmt::format("  {:<9}{}\n", command.name, command.summary);
  return text + "\n`baton COMMAND --help` lists a command's flags.\n";
}

std::string manual(const Subcommand& command) {
  const auto positional = std::ranges::find_if(
      command.flags.all(), [](const Flag& flag) { return flag.is_positional && !flag.is_hidden; });
  Table examples;
  for (const auto& [words, purpose] : command.examples) {
    examples.push_back(
        {fmt::format("  baton {} {}", command.name, words), fmt::format("# {}", purpose)});
  }
  return fmt::format(
      "{}\n\nusage: baton {} {}[FLAGS]\n\nExamples:\n{}{}\nEach setting also has a variable, such "
      "as "
      "BATON_CACHE_DIR. Flag beats variable beats file.\n",
      command.summary, command.name,
      positional == command.flags.all().end() ? "" : fmt::format("[{}] ", positional->key),
      align_columns(examples), command.flags.describe());
}

const Given* find_given(const std::vector<Given>& given, std::string_view key) {
  const auto found =
      std::ranges::find_if(given, [key](const Given& entry) { return entry.flag->key == key; });
  return found == given.end() ? nullptr : &*found;
}

/// Puts the variables under the flags, and the file under both.
ConfigFile with_other_sources(const std::vector<Given>& flags, const Subcommand& command,
                              const Subcommands& all) {
  std::vector<Given> stronger;
  overlay(stronger, read_variables(command, all));
  overlay(stronger, flags);
  const Given* const file = find_given(stronger, "config");
  if (file == nullptr || file->values.front().empty()) return {stronger};
  ConfigFile read = read_config_file(file->values.front(), command, all);
  overlay(read.given, stronger);
  return read;
}

Command parse_command(CommandTable& table, const std::string& name,
                      const std::vector<std::string>& words) {
  const auto [command, settings] = table.find(name);
  const std::vector<Given> given = read_arguments(words, command, table.all());
  if (find_given(given, "help") != nullptr) return print(manual(command));
  if (find_given(given, "version") != nullptr) return print(release_line());
  // A head has read the other sources, and gives its own workers flags for all that they need.
  const ConfigFile all = find_given(given, "child") == nullptr
                             ? with_other_sources(given, command, table.all())
                             : ConfigFile{given};
  for (const Given& entry : all.given) store_values(entry);
  if (auto* const lent = std::get_if<WorkerSettings>(&settings)) {
    if (find_given(all.given, "join") != nullptr && lent->worker.join_token.empty())
      fail(ErrorKind::kInvalidArgument, "--join needs a token from `baton invite`");
    if ((lent->worker.rejoins || !lent->worker.join_token.empty()) &&
        find_given(all.given, "listen") == nullptr) {
      lent->worker.listen.clear();
    }
  }
  auto* serve = std::get_if<ServeSettings>(&settings);
  if (auto* const catalog = std::get_if<CatalogSettings>(&settings)) serve = &catalog->serve;
  auto* const plan = std::get_if<PlanSettings>(&settings);
  if (plan != nullptr) serve = &plan->serve;
  if (serve != nullptr) {
    combine_settings(*serve);
    if (plan != nullptr) plan->name = name_of_given_model(*serve);
    add_model_tables(*serve, all.given, all.models);
    // Else a mistake would only show when some request loads its model.
    if (serve->serves_several || find_given(given, "print-config") != nullptr)
      check_settings(*serve);
  }
  if (find_given(given, "print-config") != nullptr) return print(format_config(command, all));
  return settings;
}

/// Takes the flag out of the words, with its value. Returns what it has taken.
std::vector<std::string> take_flag(std::vector<std::string>& words, const Flag& flag) {
  std::vector<std::string> taken;
  const std::string name = "--" + flag.key;
  for (auto word = words.begin(); word != words.end();) {
    const bool has_next = *word == name && flag.kind != ValueKind::kBare && word + 1 != words.end();
    const auto end = word + (has_next ? 2 : 1);
    if (*word == name || word->starts_with(name + "=")) {
      taken.insert(taken.end(), word, end);
      word = words.erase(word, end);
    } else {
      word = end;
    }
  }
  return taken;
}

/// The service's command is parsed too, so that its mistakes show now.
Command parse_service(CommandTable& table, std::vector<std::string> words) {
  const auto [command, settings] = table.find("service");
  std::vector<std::string> own;
  for (const Flag& flag : command.flags.all()) {
    if (flag.key != "config" && flag.key != "print-config")
      std::ranges::move(take_flag(words, flag), std::back_inserter(own));
  }
  if (std::erase(words, "-h") > 0) own.emplace_back("--help");
  const std::vector<Given> given = read_arguments(own, command, table.all());
  if (find_given(given, "help") != nullptr) return print(manual(command));
  if (find_given(given, "version") != nullptr) return print(release_line());
  for (const Given& entry : given) store_values(entry);
  if (words.size() < 2 || (words[0] != "install" && words[0] != "remove") ||
      (words[1] != "serve" && words[1] != "worker")) {
    fail(ErrorKind::kInvalidArgument, "say `baton service install|remove serve|worker [FLAGS]`");
  }
  auto& service = std::get<ServiceSettings>(settings);
  service.installs = words[0] == "install";
  service.role = words[1];
  service.words.assign(words.begin() + 2, words.end());
  Command run = parse_command(table, service.role, service.words);
  const Subcommand& role = table.find(service.role).first;
  if (const auto* const serve = std::get_if<ServeSettings>(&run)) {
    check_settings(*serve);
    service.drain_timeout = serve->drain_timeout;
    service.serve = *serve;
  } else if (const auto* const lent = std::get_if<WorkerSettings>(&run)) {
    service.drain_timeout = lent->drain_timeout;
    service.worker = lent->worker;
    // The token is spent at once, and stays out of the unit.
    take_flag(service.words, *role.flags.find("--join").value_or(Flags::Match()).flag);
    if (!lent->worker.join_token.empty()) service.words.emplace_back("--rejoin");
  } else {
    return run;
  }
  std::vector<Given> kept = read_variables(role, table.all());
  overlay(kept, read_arguments(service.words, role, table.all()));
  service.has_secret =
      environment_variable("HF_TOKEN") || std::ranges::any_of(kept, [](const Given& one) {
        return one.flag->is_secret && one.flag->key != "join";
      });
  return service;
}

}  // namespace

Command parse_command_line(int count, const char* const* arguments) {
  const std::string name = count > 1 ? arguments[1] : "";
  CommandTable table;
  if (name == "--version") return print(release_line());
  if (name == "--help" || name == "-h" || name == "help") return print(overview(table.all()));
  const std::vector<std::string> words(arguments + std::min(count, 2), arguments + count);
  return name == "service" ? parse_service(table, words) : parse_command(table, name, words);
}

}  // namespace baton::cli
