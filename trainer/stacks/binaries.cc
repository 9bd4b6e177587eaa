#include "trainer/stacks/binaries.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

// A library may be unloaded while it is read, so no number from it is trusted further than this.
constexpr std::size_t kMaxSymbols = 1 << 21;
constexpr std::size_t kMaxSymbolBytes = 4096;
constexpr std::size_t kMaxMapsBytes = 64 << 20;

}  // namespace

Binary::Binary(const Memory& memory, std::string path, Address start, bool is_program)
    : memory_(memory),
      pages_(memory),
      path_(std::move(path)),
      is_program_(is_program),
      start_(start),
      end_(start) {
  const auto header = pages_.Read<Elf64_Ehdr>(start);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) return;
  std::vector<Elf64_Phdr> segments(header->e_phnum);
  if (!pages_.Copy(start + header->e_phoff, segments.data(), segments.size() * sizeof(Elf64_Phdr)))
    return;
  const auto first = std::ranges::find(segments, Elf64_Word{PT_LOAD}, &Elf64_Phdr::p_type);
  if (first != segments.end()) bias_ = start - (first->p_vaddr - first->p_offset);
  for (const Elf64_Phdr& segment : segments) {
    const Address at = bias_ + segment.p_vaddr;
    if (segment.p_type == PT_LOAD) end_ = std::max(end_, at + segment.p_memsz);
    if (segment.p_type == PT_DYNAMIC) dynamic_ = at;
    if (segment.p_type == PT_GNU_EH_FRAME) unwind_index_ = at;
  }
}

// The table has no length, but its hash table's last chain ends at the last symbol.
std::size_t Binary::CountSymbols(Address gnu_hash) {
  const auto word = [&](Address at) { return pages_.Read<std::uint32_t>(at); };
  const std::size_t bucket_count = std::min<std::size_t>(word(gnu_hash).value_or(0), kMaxSymbols);
  const std::size_t first_hashed = word(gnu_hash + 4).value_or(0);
  const Address buckets = gnu_hash + 16 + 8 * Address{word(gnu_hash + 8).value_or(0)};
  std::size_t last = 0;
  for (std::size_t i = 0; i < bucket_count; ++i)
    last = std::max<std::size_t>(last, word(buckets + 4 * i).value_or(0));
  if (last < first_hashed) return first_hashed;
  const Address chains = buckets + 4 * bucket_count;
  while (last < kMaxSymbols && word(chains + 4 * (last - first_hashed)).value_or(1) % 2 == 0)
    ++last;
  return last + 1;
}

void Binary::ReadSymbols() {
  std::map<Elf64_Sxword, Address> tables;
  for (Address at = std::exchange(dynamic_, 0); at != 0 && at < end_; at += sizeof(Elf64_Dyn)) {
    const Elf64_Dyn entry = pages_.Read<Elf64_Dyn>(at).value_or(Elf64_Dyn{});
    if (entry.d_tag == DT_NULL) break;
    // glibc makes these addresses absolute; other loaders leave them relative.
    tables[entry.d_tag] = entry.d_un.d_ptr + (entry.d_un.d_ptr < bias_ ? bias_ : 0);
  }
  if (tables.empty()) return;
  const std::size_t count = tables.contains(DT_GNU_HASH)
                                ? CountSymbols(tables[DT_GNU_HASH])
                                : pages_.Read<std::uint32_t>(tables[DT_HASH] + 4).value_or(0);
  names_ = tables[DT_STRTAB];
  symbols_.resize(std::min(count, kMaxSymbols));
  if (!memory_.Copy(tables[DT_SYMTAB], symbols_.data(), symbols_.size() * sizeof(Elf64_Sym)))
    symbols_.clear();
  std::erase_if(symbols_, [](const Elf64_Sym& symbol) { return symbol.st_shndx == SHN_UNDEF; });
}

std::string Binary::NameOf(const Elf64_Sym& symbol) {
  std::string name;
  while (name.size() < kMaxSymbolBytes) {
    const char next = pages_.Read<char>(names_ + symbol.st_name + name.size()).value_or(0);
    if (next == 0) break;
    name += next;
  }
  return name;
}

Address Binary::Find(std::string_view symbol) {
  ReadSymbols();
  const auto found = std::ranges::find_if(symbols_, [&](const Elf64_Sym& each) {
    return pages_.Read<char>(names_ + each.st_name + symbol.size()) == 0 && NameOf(each) == symbol;
  });
  return found == symbols_.end() ? 0 : bias_ + found->st_value;
}

std::string Binary::FunctionAt(Address code) {
  ReadSymbols();
  const auto found = std::ranges::find_if(symbols_, [&](const Elf64_Sym& each) {
    return code - bias_ - each.st_value < each.st_size && ELF64_ST_TYPE(each.st_info) == STT_FUNC;
  });
  return found == symbols_.end() ? "" : NameOf(*found);
}

Binaries::Binaries(const Memory& memory) : memory_(memory) {
  const std::string folder = ProcOf(memory.process());
  std::error_code ignored;
  program_ = std::filesystem::read_symlink(folder + "/exe", ignored);
  // A binary begins where its file does. Only files with code are looked into, never the job's
  // data.
  Address start = 0;
  std::string_view file;
  const std::string maps = TextOfFile(folder + "/maps", kMaxMapsBytes);
  for (const std::string_view line : Words(maps, '\n')) {
    // START-END PERMISSIONS OFFSET DEVICE INODE PATH
    const std::vector<std::string_view> fields = Words(line.substr(0, line.find("  ")));
    const std::size_t path_at = line.find_first_of("/[");
    if (fields.size() < 5 || path_at == line.npos) continue;
    const std::string_view path = line.substr(path_at);
    if (ParseNumber<Address>(fields[2], 16) == 0 && (path != file || mapped_.contains(start))) {
      start = ParseNumber<Address>(line.substr(0, line.find('-')), 16).value_or(0);
      file = path;
    }
    if (path == file && fields[1].find('x') != line.npos) mapped_[start].path = path;
  }
}

Binary& Binaries::Open(Address start, Mapped& mapped) {
  if (!mapped.binary) mapped.binary.emplace(memory_, mapped.path, start, mapped.path == program_);
  return *mapped.binary;
}

Binary* Binaries::At(Address address) {
  auto found = mapped_.upper_bound(address);
  if (found == mapped_.begin()) return nullptr;
  --found;
  Binary& binary = Open(found->first, found->second);
  return address < binary.end() ? &binary : nullptr;
}

Address Binaries::Find(std::string_view symbol, std::string_view library) {
  for (const bool in_program : {true, false}) {
    for (auto& [start, mapped] : mapped_) {
      const auto name = std::string_view(mapped.path).substr(mapped.path.rfind('/') + 1);
      if (in_program ? mapped.path != program_ : !name.starts_with(library)) continue;
      if (const Address address = Open(start, mapped).Find(symbol)) return address;
    }
  }
  return 0;
}

}  // namespace steptare::internal
