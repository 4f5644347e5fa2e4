// Structured output, for chaku::compiled. It is apart from text.cpp, so that only a program that uses it links it.
#include "chaku/chat/constraint.ipp"

template struct chaku::detail::schema::ConstraintCompiler<void>;
