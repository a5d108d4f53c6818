// Planted bugs. A line that ends in `finds: KIND` is to be reported, and no other.
// planted_opencl.cpp runs each kernel as one workgroup of 64, on buffers of 64 words.
#define ID get_global_id(0)
#define ARGUMENTS __global int *zeros, __global int *unset, __local int *scratch, int sixty_four

__kernel void write_past_end(ARGUMENTS) {
  zeros[ID + 1] = 0; // finds: out-of-bounds
}

__kernel void wide_load_past_end(ARGUMENTS) {
  const int4 four = vload4(0, zeros + ID); // finds: out-of-bounds
  unset[ID] = four.x + four.w;
}

__kernel void atomic_before_start(ARGUMENTS) {
  atomic_inc(zeros + ID - 1); // finds: out-of-bounds
}

__kernel void local_past_end(ARGUMENTS) {
  scratch[2 * ID] = 1; // finds: out-of-bounds
}

__kernel void private_past_end(ARGUMENTS) {
  int own[8];
  for (int i = 0; i < sixty_four; i++)
    own[i] = i; // finds: out-of-bounds
  zeros[ID] = own[ID % 8];
}

__kernel void private_off_by_one(ARGUMENTS) {
  int own[8];
  for (int i = 0; i < 8; i++) own[i] = zeros[i];
  unset[ID] = own[ID % 9]; // finds: out-of-bounds
}

__kernel void local_array_past_end(ARGUMENTS) {
  __local int own[60];
  own[ID] = ID; // finds: out-of-bounds
  barrier(CLK_LOCAL_MEM_FENCE);
  zeros[ID] = own[ID / 2];
}

__kernel void global_unset(ARGUMENTS) {
  zeros[ID] = unset[ID] * 3; // finds: uninitialised-read
}

__kernel void unset_trip_count(ARGUMENTS) {
  const int rounds = *unset & 7; // finds: uninitialised-read
  for (int i = 0; i < rounds; i++) zeros[i] = i;
}

__kernel void local_unset(ARGUMENTS) {
  if (ID < 32) scratch[ID] = 1;
  barrier(CLK_LOCAL_MEM_FENCE);
  zeros[ID] = scratch[63 - ID]; // finds: uninitialised-read
}

__kernel void scan_in_place(ARGUMENTS) {
  scratch[ID] = 1;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int step = 1; step < sixty_four; step *= 2) {
    const int left = scratch[max((int)ID - step, 0)]; // finds: race
    if (ID >= step) scratch[ID] += left;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  zeros[ID] = scratch[ID];
}

__kernel void broadcast_without_barrier(ARGUMENTS) {
  if (ID == 0) scratch[sixty_four - 1] = 5;
  zeros[ID] = scratch[63]; // finds: race
}

__kernel void odd_items_wait(ARGUMENTS) {
  if (ID & 1)
    barrier(CLK_LOCAL_MEM_FENCE); // finds: divergent-barrier
  zeros[ID] = 1;
}

// These get shared virtual memory that has been freed.
__kernel void after_free(ARGUMENTS) {
  zeros[ID] = 1; // finds: use-after-free
}

// And these a buffer that the host has mapped and written.
__kernel void mapped(ARGUMENTS) {
  zeros[ID] = unset[ID] + 1;
}
