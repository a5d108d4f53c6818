// Every kernel takes the same arguments, so that one call can launch any, through either API.

kernel void affine(global uint *data, uint factor, uint term) {
  size_t i = get_global_id(0);
  data[i] = data[i] * factor + term;
}

// Like `affine`, for tests that need a kernel that has not been built yet.
kernel void reverse_bits(global uint *data, uint a, uint b) {
  size_t i = get_global_id(0);
  data[i] = __builtin_bitreverse32(data[i]);
}

kernel void store_at(global uint *data, uint high, uint low) {
  *(global volatile uint *)upsample(high, low) = data[0];
}

kernel void trap_if(global uint *data, uint condition, uint b) {
  if (condition) __builtin_trap();
}

kernel void wait_for_word(global uint *data, uint wanted, uint b) {
  while (atomic_add(data, 0) != wanted) {}
}

kernel void say(global uint *data, uint rounds, uint word) {
  uint x = data[0];
  for (uint round = 0; round < rounds; ++round) x = (x ^ x >> 7) * 2654435761u + round;
  data[0] = x;
  printf("the kernel says %u\n", word);
}
