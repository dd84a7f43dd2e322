// For each coarse cell and tap, the row of the fine cell there, or kNowhere. `slots` is the fine
// cells' hash table.
#include "sparse/maps/pattern.cuh"
#include "sparse/maps/windows.cuh"

__global__ void __launch_bounds__(256, CUKERN_LEVEL < 90 ? 4 : 5)
    find_in_windows(const int* coarse, const int* fine, int* slots, int* rows, int* keys, int count,
                    int slot_bits, int row_bits, Windows windows) {
  const Table<> table{{fine}, slots, {slot_bits, row_bits}};
  const KernelSize kernel_size{windows.x.taps, windows.y.taps, windows.z.taps};
  fill_table(kernel_size, count, rows, keys, [&](Tap tap) {
    const int d = tap.d + kernel_size.depth / 2, h = tap.h + kernel_size.height / 2,
              w = tap.w + kernel_size.width / 2;
    return [=, &table, &windows](int row) {
      const Cell<int> window = ((const Cell<int>*)coarse)[row];
      const int64_t x = windows.x.fine(window.x, d), y = windows.y.fine(window.y, h),
                    z = windows.z.fine(window.z, w);
      const int found = table.find<true>(Cell<int>{window.batch, int(x), int(y), int(z)});
      return fits(x) && fits(y) && fits(z) ? found : kNowhere;
    };
  });
}
