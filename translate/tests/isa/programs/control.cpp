#include "case.h"

CASE(divergent_loops) {
  u32 sum = 0;
  for (u32 i = 0; i < t.in[0] % 7; i++) {
    if (t.in[1] >> i & 1) continue;
    for (u32 j = i; j < t.in[2] % 5 + t.uniform[i] % 3; j++) {
      sum = sum * 3 + j;
      if (sum % 11 == 0) goto done;
      if (sum % 5 == 0) break;
    }
    t.put(sum);
  }
  sum = ~sum;
done:
  switch (t.in[3] % 6) {
  case 0: sum += 9;
  case 1: sum *= t.in[4]; break;
  case 4: return;
  default: sum ^= t.in[5];
  }
  t.put(sum);
}

CASE(irreducible_loop) {
  u32 x = t.in[0], rounds = t.in[1] % 6;
  if (t.in[2] & 1) goto middle;
  while (rounds-- > 0) {
    t.put(x += 7);
  middle:
    t.put(x *= 3);
  }
}

CASE(private_arrays) {
  u32 words[40];
  i8 bytes[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  for (int i = 0; i < 40; i++) words[i] = t.in[0] * i;
  words[t.in[1] % 40] = 5, bytes[t.in[2] % 9] = t.in[3];
  t.put(words[t.in[4] % 40]), t.put(words[t.uniform[1] % 40]), t.put(bytes[t.in[5] % 9]);
}

CASE(indexed_registers) {
  Vector<u32, 32> row;
#pragma unroll
  for (int i = 0; i < 32; i++) row[i] = t.in[i % 6] + i;
  row[t.uniform[2] % 32] = 77;
  t.put(row[t.uniform[3] % 32]), t.put(row[t.uniform[2] % 32 ^ t.in[0] & 1]);
  t.put((*(const Vector<u32, 16> __attribute__((aligned(4))) *)t.uniform)[t.uniform[5] % 16]);
}

static const u16 PRIMES[] = {2, 3, 5, 7, 11, 13, 17};
static const char *const WORDS[] = {"iron", "stone", "ore"};

CASE(constant_data) { t.put(PRIMES[t.in[0] % 7]), t.put(WORDS[t.in[1] % 3][t.in[2] % 3]); }

struct Big {
  u32 words[20];
};

NOINLINE static u32 leaf(const u32 *either, u32 index) { return either[index % 6] * 3; }
NOINLINE static Big shifted(Big big, u32 by) {
  for (u32 &word : big.words) word += leaf(big.words, by++);
  return big;
}
// Another module could replace this, so its address comes from the global offset table.
NOINLINE __attribute__((weak, visibility("default"))) u32 exported(u32 x) { return x ^ 0x55; }

CASE(calls) {
  Big big;
  for (int i = 0; i < 20; i++) big.words[i] = t.in[0] + i;
  t.put(leaf(t.in[1] & 1 ? t.in : big.words, t.in[2]));
  if (t.in[3] & 2) big = shifted(big, t.in[4]);
  for (u32 i = 0; i < t.in[5] % 3; i++) t.put(exported(big.words[i * 9]));
}

NOINLINE static u32 tree(u32 depth, u32 x) { return depth < 2 ? x : tree(depth - 1, x + 1) * 3 ^ tree(depth - 2, x * 5); }
NOINLINE static u32 odd(u32 n, u32 *count);
NOINLINE static u32 even(u32 n, u32 *count) {
  u32 inner = n;
  return n == 0 ? 1 : (odd(n - 1, &inner) << 1) + (*count += inner);
}
NOINLINE static u32 odd(u32 n, u32 *count) { return n == 0 ? 0 : even(n - 1, count) * 7 - n; }

CASE(recursion) {
  u32 count = 0;
  t.put(tree(t.in[0] % 5, t.in[1])), t.put(even(t.in[2] % 7, &count)), t.put(count);
}

typedef u32 (*Function)(u32);
NOINLINE static u32 twice(u32 x) { return 2 * x; }
NOINLINE static u32 square(u32 x) { return x * x; }
NOINLINE static u32 flip(u32 x) { return ~x; }
static Function const FUNCTIONS[] = {twice, square, exported};
NOINLINE static u32 call_last(Function function, u32 x) { return function(x + 1); }
NOINLINE static u32 nested(u32 x) { return call_last(FUNCTIONS[x % 3], x) + 1; }

CASE(function_pointers) {
  t.put(FUNCTIONS[t.in[0] % 3](t.in[1])), t.put((t.in[2] & 1 ? flip : nested)(t.in[3]));
  t.put(call_last(t.uniform[0] & 1 ? nested : flip, t.in[4]));
}

struct Shape {
  u32 size;
  virtual u32 area() const { return size; }
};
struct Square : Shape {
  u32 area() const override { return size * size; }
};
NOINLINE static u32 area_of(const Shape *shape) { return shape->area() + 1; }

CASE(virtual_calls) {
  Shape shape;
  Square square;
  shape.size = t.in[0], square.size = t.in[1];
  t.put(area_of(t.in[2] & 1 ? &shape : &square));
}
