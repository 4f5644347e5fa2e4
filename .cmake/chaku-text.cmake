# Defines chaku::text if PCRE2 and utf8proc are there, and chaku_text_missing if not. It is installed too, so that a
# package holds no path of the machine that made it.
find_path(CHAKU_PCRE2_INCLUDE_DIR pcre2.h)
find_library(CHAKU_PCRE2_LIBRARY pcre2-8)
find_path(CHAKU_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(CHAKU_UTF8PROC_LIBRARY utf8proc)

if(NOT (CHAKU_PCRE2_INCLUDE_DIR AND CHAKU_PCRE2_LIBRARY AND CHAKU_UTF8PROC_INCLUDE_DIR AND CHAKU_UTF8PROC_LIBRARY))
  set(chaku_text_missing "chaku::text needs PCRE2 and utf8proc: on Debian, install libpcre2-dev and libutf8proc-dev.")
elseif(NOT TARGET chaku::text)
  add_library(chaku::text INTERFACE IMPORTED)
  target_include_directories(chaku::text INTERFACE ${CHAKU_PCRE2_INCLUDE_DIR} ${CHAKU_UTF8PROC_INCLUDE_DIR})
  target_link_libraries(chaku::text INTERFACE chaku::chaku ${CHAKU_PCRE2_LIBRARY} ${CHAKU_UTF8PROC_LIBRARY})
endif()
