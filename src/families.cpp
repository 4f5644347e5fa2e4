// Every family, with adapters, random weights and saving, for chaku::compiled. They are apart from core.cpp, so that a
// program that uses `load_only` need not wait for them.
#include "chaku/io/known_families.ipp"
#include "chaku/io/lora.ipp"
#include "chaku/io/random.ipp"
#include "chaku/io/save_model.ipp"
