# shellcheck shell=bash
# The set-up steps that examples/ask, tests/run and .ci/run share. They run in the repository's root, and write only to
# standard error.

# Python keeps its bytecode in build/, whatever the environment says: compiling PyTorch's is most of an import's time.
export PYTHONPYCACHEPREFIX=$PWD/build/bytecode PYTHONDONTWRITEBYTECODE=

# Installs those that are missing of the packages that any build needs, and of the Debian packages named.
# shellcheck disable=SC2120
install_packages() {
  local wanted=(g++ cmake ninja-build ca-certificates libeigen3-dev nlohmann-json3-dev libpcre2-dev libutf8proc-dev
    libcli11-dev libreadline-dev libboost-dev libssl-dev zlib1g-dev pkg-config "$@")
  # Any flavour of libcurl will do, and installing one would remove another.
  [[ -e /usr/bin/curl-config ]] || wanted+=(libcurl4-openssl-dev)
  if ! command -v apt-get > /dev/null; then
    echo "This system has no apt, so nothing is installed. docs/install.md has its names for: ${wanted[*]}"
    return
  fi
  local package missing=() as_root=()
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2> /dev/null) =~ (^| )installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo > /dev/null || { echo "There is no sudo: install them as root, and run this again." && return 1; }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq || echo "Going on with the package lists that there are."
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
} >&2

# Installs in build/venv, or in the folder that $venv names. uv is several times quicker than pip at PyTorch.
install_python_packages() {
  local folder=${venv:-build/venv}
  if [[ ! -x $folder/bin/uv ]]; then
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet uv
  fi
  echo "Installing in $folder: $*"
  "$folder/bin/uv" pip install --quiet --python "$folder" "$@"
} >&2

# Sums up the reports of CMake's download and of the build as one line. At a terminal it redraws that line every second,
# and elsewhere prints it every five. All other lines, such as errors, pass through.
show_progress() {
  local line unfinished='' status file download='' build='' summary shown_at=$SECONDS interval=5 erase='' end='\n'
  if [[ -t 2 ]]; then interval=1 erase='\r\e[K' end=''; fi
  while true; do
    status=0
    IFS= read -r -t 1 line || status=$?
    if ((status > 128)); then  # a second has passed
      unfinished+=$line
    else
      line=$unfinished$line unfinished=''
      if [[ $line =~ ^--\ \[download\ ([0-9]+%) ]]; then
        download="downloading $file, ${BASH_REMATCH[1]}; "
        [[ $download != *100%* ]] || download=''
      elif [[ $line =~ ^--\ Fetching\ (.*) ]]; then
        file=${BASH_REMATCH[1]}
      elif [[ $line =~ ^\[\ *([0-9]+(/[0-9]+|%))\] ]]; then  # from Ninja or Make
        build="compiling, ${BASH_REMATCH[1]} done; "
        [[ $build != *' 0/'* ]] || build='compiling; '  # Ninja has yet to count the steps
      elif [[ -n $line && $line != '-- '* && $line != 'ninja: no work'* ]]; then
        printf "$erase%s\n" "$line"
      fi
      ((status == 0)) || break
    fi
    summary=$download$build
    if [[ -n $summary ]] && ((SECONDS - shown_at >= interval)); then
      printf "$erase%s$end" "$summary$SECONDS s"
      shown_at=$SECONDS
    fi
  done
  printf '%b' "$erase"
} >&2

# Fetches the small model, once.
download_model() { cmake -P .cmake/download-model.cmake 2>&1 | show_progress; }

forbid_skips_if_possible() {
  if [[ -d ../shared/data ]] && download_model; then export CHAKU_NO_SKIP=1; fi
}

# Ends a check as skipped, which is status 77 to CTest.
skip() {
  [[ -v CHAKU_NO_SKIP ]] && exit 1
  exit 77
}

# Any other failure of the program is the check's.
skip_without_model() {
  local said
  said=$(build/examples/tokenize -m HuggingFaceTB/SmolLM2-135M-Instruct -p Hello 2>&1) && return
  echo "$said" >&2
  [[ $said != *'does not exist'* ]] || skip
  return 1
}

# Fails if grep finds anything, or fails itself.
finds_nothing() {
  local status=0
  grep "$@" || status=$?
  ((status == 1))
}

# Configures build/ with these arguments. A build folder that exists keeps its generator.
configure() {
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -B build --log-level=WARNING "$@"
} >&2

# With one job more than the cores, so that none of them idles while the last long file compiles.
build_program() {
  configure -DCHAKU_BUILD_PROGRAMS=ON
  cmake --build build --parallel $(($(cores) + 1)) --target "$@"
} >&2

# Does all that these programs need to run on the small model. The download goes on while the compiler works.
prepare_program() {
  install_packages
  {
    cmake -P .cmake/download-model.cmake &
    build_program "$@"
    wait $!
  } 2>&1 | show_progress
} >&2

# Prints one translation unit made of these files, as the headers take most of a compiler's time. The main function of
# name.cpp becomes main_name.
unite() {
  local file
  for file; do
    printf '#define main main_%s\n#include "%s"  // NOLINT\n#undef main\n' "$(basename "$file" .cpp)" "$(realpath "$file")"
  done
}

# What a compiler needs for chaku/mpi.hpp, without the C++ bindings that MPI 3 removed.
mpi_flags() { pkg-config --cflags-only-I mpi-c | sed 's/-I/-isystem/g; s/$/ -DOMPI_SKIP_MPICXX/'; }

# What conda-forge's clang needs to use the system's C++ library, whose std::stable_sort it would warn of.
system_library_flags() { echo "--target=$(g++ -dumpmachine) --gcc-toolchain=/usr --sysroot=/ -Wno-deprecated-declarations"; }

# Has glibc's malloc ask for huge pages, which saves clang a twentieth of its time.
use_huge_pages() { export GLIBC_TUNABLES=glibc.malloc.hugetlb=1; }

cores() { nproc 2> /dev/null || getconf _NPROCESSORS_ONLN; }
