#include <cstdint>
#include <iostream>

extern "C" std::uint64_t opgraft_launch_count();

int main() { std::cout << opgraft_launch_count() << " launches\n"; }
