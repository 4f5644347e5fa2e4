// The kernels on AMX's tiles. They are included after the tuned kernels of a back end with VNNI's dot product of bytes,
// and after these, which the tests also define in plain C++:
//
//   tile_configure, tile_release   give the tiles their shapes, and zero them; leave them unused
//   tile_zero, tile_load, tile_store
//   tile_multiply                  sums += left * right

static_assert(!signed_codes);

// clang-format off
#include "chaku/kernels/tuned/block_gemm.inc"
#include "chaku/kernels/amx/tiles.inc"
#include "chaku/kernels/amx/multiply_blocks.inc"
#include "chaku/kernels/amx/multiply_bf16.inc"
#include "chaku/kernels/amx/query_square.inc"
#include "chaku/kernels/amx/attend_f16.inc"
#include "chaku/kernels/amx/attend_coded.inc"
// clang-format on

/// An F16 cache takes the tiles for any count of queries, as they round otherwise than vectors do. A quantised one has
/// the same bits on both, so it takes them only where they are filled.
inline void attend_with_tiles(const SegmentAttention& job) {
  if (job.type == CacheType::f16) return attend_f16(job);
  if (job.type == CacheType::f32 || job.rows < tile_height || job.latent_room != nullptr) return attend(job);
  job.type == CacheType::q8 ? attend_coded<Q8Pages>(job) : attend_coded<Q4Pages>(job);
}

/// From the table without tiles, whose products are `Others`.
template <class Others>
Kernels with_tiles(Kernels kernels) {
  kernels.tuning.unpack_cost = 8;  // an estimate: a slice is copied once more, and its tokens pass sooner
  kernels.attend = attend_with_tiles;
  return with_products<WithBf16Tiles<WithBlockGemm<BlockTiles, Others>>>(kernels, "amx");
}
