#pragma once

// Code that is slow to compile and is no template lies in an .ipp file beside its header, marked CHAKU_INLINE. By
// default the header includes it. The CMake target chaku::compiled defines CHAKU_COMPILED, and builds it once instead.
#ifdef CHAKU_COMPILED
#define CHAKU_INLINE
#else
#define CHAKU_INLINE inline
#endif
