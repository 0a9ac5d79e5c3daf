# How the scripts beside this one get packages of Debian testing, without installing them.

source "$(dirname "${BASH_SOURCE[0]}")/solver.sh"

# unpack_debian FOLDER ARCHITECTURE PACKAGE...: into FOLDER/root, with all that they depend on.
# The folder's path is absolute. An empty architecture is this machine's.
unpack_debian() {
  local folder=$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror package
  command -v apt-get >/dev/null && [ -e $keyring ] ||
    die "Debian's packages need apt and Debian's keys (the package debian-archive-keyring)"
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') ||
    die "apt has no source of Debian's packages to take Debian testing's from"
  local architecture=${2:-$(dpkg --print-architecture)}
  mkdir -p "$folder"/{root,apt/{lists/partial,archives/partial,none}}
  echo "deb [signed-by=$keyring arch=$architecture] $mirror forky main" >"$folder/apt/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/apt/sources.list"
    -o "Dir::Etc::SourceParts=$folder/apt/none" -o "Dir::State::Lists=$folder/apt/lists"
    -o "Dir::Cache=$folder/apt" -o Dir::State::status=/dev/null -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o "APT::Architecture=$architecture")
  "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends "${@:3}" ||
    die "could not download Debian testing's ${*:3}"
  for package in "$folder"/apt/archives/*.deb; do dpkg -x "$package" "$folder/root"; done
  rm -r "$folder/apt"
}
