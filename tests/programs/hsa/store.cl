kernel void store(global int *place) { *place = 42; }
