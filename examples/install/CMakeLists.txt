cmake_minimum_required(VERSION 3.21)
project(line CXX)

find_package(steptare 0.1 REQUIRED)
add_executable(train train.cc)
target_link_libraries(train PRIVATE steptare::steptare)

option(WITH_TORCH "Also build the libtorch example" OFF)
if(WITH_TORCH)
  find_package(Torch REQUIRED)
  add_executable(train_torch train_torch.cc)
  target_link_libraries(train_torch PRIVATE steptare::torch)
endif()
