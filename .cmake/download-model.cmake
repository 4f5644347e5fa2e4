# Puts SmolLM2-135M-Instruct in the Hugging Face cache, laid out as `chaku pull` would. Run it with `cmake -P`. It needs
# nothing to be built, so the first command downloads while it compiles.
cmake_minimum_required(VERSION 3.21)

set(model HuggingFaceTB/SmolLM2-135M-Instruct)
set(revision 12fd25f77366fa6b3b4b768ec3050bf629380bac)
set(names config.json generation_config.json tokenizer_config.json tokenizer.json model.safetensors)
set(sha256s
    8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a
    87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013
    4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df
    9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c
    5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c)
# The cache names a small file by its Git hash, and a large one by its SHA-256.
set(blobs
    36293b6099200eb8aeb55ae2c01bca2ba46d80d0
    da6c4d71a43aa7e6f785bdbb28ea5025438a73fa
    8c7b22013909450429303ed10be4398bd63f5457
    f922b1797f0c88e71addc8393787831f2477a4bd
    5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c)

# Sets `result` to the environment variable followed by `suffix`, if the variable has a value. It expands a leading ~,
# and each $NAME or ${NAME} that is set.
function(override result variable suffix)
  string(REGEX REPLACE "^~(/.*|)$" "$HOME\\1" rest "$ENV{${variable}}")
  set(value "")
  while(rest MATCHES "^([^$]*)([$]([A-Za-z0-9_]+)|[$][{]([A-Za-z0-9_]+)[}]|[$])(.*)$")
    set(rest "${CMAKE_MATCH_5}")
    if(DEFINED ENV{${CMAKE_MATCH_3}${CMAKE_MATCH_4}})
      string(APPEND value "${CMAKE_MATCH_1}$ENV{${CMAKE_MATCH_3}${CMAKE_MATCH_4}}")
    else()
      string(APPEND value "${CMAKE_MATCH_1}${CMAKE_MATCH_2}")
    endif()
  endwhile()
  string(APPEND value "${rest}")
  if(NOT value STREQUAL "")
    set(${result} "${value}${suffix}" PARENT_SCOPE)
  endif()
endfunction()

# The last wins, to agree with include/chaku/formats/hub_cache.hpp.
set(cache "$ENV{HOME}/.cache/huggingface/hub")
override(cache XDG_CACHE_HOME /huggingface/hub)
override(cache HF_HOME /hub)
override(cache HUGGINGFACE_HUB_CACHE "")
override(cache HF_HUB_CACHE "")
set(endpoint https://huggingface.co)
override(endpoint HF_ENDPOINT "")
string(REPLACE / -- entry models/${model})
cmake_path(ABSOLUTE_PATH cache)
set(folder "${cache}/${entry}")

if(EXISTS "${folder}/refs/main")
  file(STRINGS "${folder}/refs/main" cached LIMIT_COUNT 1)
  set(whole ON)
  foreach(name IN LISTS names)
    if(NOT EXISTS "${folder}/snapshots/${cached}/${name}")
      set(whole OFF)
    endif()
  endforeach()
  if(whole)
    return()
  endif()
endif()

message(NOTICE "Downloading ${model} (271 MB) to ${cache}")
file(LOCK "${cache}/.locks/${entry}/chaku.lock")
file(MAKE_DIRECTORY "${folder}/snapshots/${revision}" "${folder}/refs")

# Nothing gets its real name until it is whole, and refs/main, which makes the model visible, comes last.
set(partial "${folder}/chaku.partial")
file(MAKE_DIRECTORY "${folder}/blobs")
foreach(name sha256 blob IN ZIP_LISTS names sha256s blobs)
  if(NOT EXISTS "${folder}/blobs/${blob}")
    set(url "${endpoint}/${model}/resolve/${revision}/${name}")
    message(STATUS "Fetching ${name}")
    file(DOWNLOAD "${url}" "${partial}" STATUS status SHOW_PROGRESS TLS_VERIFY ON INACTIVITY_TIMEOUT 120)
    file(SHA256 "${partial}" received)
    if(NOT received STREQUAL sha256)
      file(REMOVE "${partial}")
      list(POP_FRONT status code cause)
      if(code EQUAL 0)
        set(cause "what arrived is cut off, or is another file")
      endif()
      message(FATAL_ERROR "Cannot download ${url}: ${cause}. Check the network, and run the command again.")
    endif()
    file(RENAME "${partial}" "${folder}/blobs/${blob}")
  endif()
  file(CREATE_LINK ../../blobs/${blob} "${folder}/snapshots/${revision}/${name}" SYMBOLIC)
endforeach()
file(WRITE "${partial}" ${revision})
file(RENAME "${partial}" "${folder}/refs/main")
