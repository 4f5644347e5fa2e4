// The back ends, for chaku::compiled.
#include "chaku/kernels/tables.ipp"
