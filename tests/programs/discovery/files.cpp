// Counts the GPUs of KFD's topology with the C++ library.
#include <filesystem>
#include <fstream>
#include <iostream>

int main() {
    const std::filesystem::path nodes = "/sys/class/kfd/kfd/topology/nodes";
    int gpus = 0;
    for (auto &node : std::filesystem::directory_iterator(nodes)) {
        int id = 0;
        std::ifstream(node.path() / "gpu_id") >> id;
        gpus += node.is_directory() && id != 0;
    }
    std::cout << gpus;
}
