// The program and the libraries that a process has loaded, and the symbols that they export.
//
// All is read from the process's memory. The dynamic loader could tell the same of this process,
// but only under its lock, which a hung job may hold. One thread at a time.
#pragma once

#include <elf.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/stacks/memory.h"

namespace steptare::internal {

class Binary {
 public:
  Binary(const Memory& memory, std::string path, Address start, bool is_program);

  const std::string& path() const { return path_; }
  bool is_program() const { return is_program_; }
  Address start() const { return start_; }
  Address end() const { return end_; }
  // What the loader added to the addresses in the file.
  Address bias() const { return bias_; }
  // The index of its tables for unwinding, or zero.
  Address unwind_index() const { return unwind_index_; }

  // The address of a symbol that it defines, or zero.
  Address Find(std::string_view symbol);
  // The mangled name of the function that `code` lies in. Empty unless that is exported.
  std::string FunctionAt(Address code);

 private:
  void ReadSymbols();
  std::size_t CountSymbols(Address gnu_hash);
  std::string NameOf(const Elf64_Sym& symbol);

  const Memory& memory_;
  Pages pages_;
  std::string path_;
  bool is_program_;
  Address start_;
  Address end_;
  Address bias_ = 0;
  Address unwind_index_ = 0;
  Address dynamic_ = 0;  // Zero once the symbols have been read.
  Address names_ = 0;
  std::vector<Elf64_Sym> symbols_;
};

// Those that were loaded when it was made.
class Binaries {
 public:
  explicit Binaries(const Memory& memory);

  // Null for an address in none, such as that of generated code.
  Binary* At(Address address);
  // As the loader would bind it: in the program, or else in a library whose name begins so.
  Address Find(std::string_view symbol, std::string_view library);

 private:
  // A job has hundreds, so each is read when it is first needed.
  struct Mapped {
    std::string path;
    std::optional<Binary> binary;
  };
  Binary& Open(Address start, Mapped& mapped);

  const Memory& memory_;
  std::string program_;
  std::map<Address, Mapped> mapped_;  // By their starts.
};

}  // namespace steptare::internal
