// In the test build of the graft library, this takes the place of the GPU. The driver sets the function.
#include "hosts/tensorrt/grafts/device.hpp"

extern "C" {
[[gnu::visibility("default")]] std::shared_ptr<opgraft::runtime::Device> (*opgraft_test_device)() = nullptr;
}

std::shared_ptr<opgraft::runtime::Device> opgraft::tensorrt::graft_device() { return opgraft_test_device(); }
