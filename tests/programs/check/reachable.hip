// Frees nothing. A line that ends in `finds: KIND` is to be reported, and no other.
#include <hip/hip_runtime.h>
#include <vector>

void *in_a_variable;
std::vector<char *> *pool;

__attribute__((noinline)) bool lose() {
  void *lost;
  return hipMalloc(&lost, 300); // finds: leak
}

int main() {
  pool = new std::vector<char *>(2);
  for (char *&block : *pool) {
    if (hipMalloc(&block, 1000)) return 2;
    block += 500;
  }
  return hipMalloc(&in_a_variable, 100) || lose();
}
