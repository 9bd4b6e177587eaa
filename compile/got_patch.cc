#include "compile/got_patch.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as integers.
namespace steptare::internal {
namespace {

bool IsSlot([[maybe_unused]] const ElfW(Rela) & relocation) {
  [[maybe_unused]] const auto type = ELF64_R_TYPE(relocation.r_info);
#if defined(__x86_64__)
  return type == R_X86_64_GLOB_DAT || type == R_X86_64_JUMP_SLOT;
#elif defined(__aarch64__)
  return type == R_AARCH64_GLOB_DAT || type == R_AARCH64_JUMP_SLOT;
#else
  return false;
#endif
}

template <typename Visit>
void ForEachObject(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
        (*static_cast<Visit*>(data))(*object);
        return 0;
      },
      &visit);
}

const ElfW(Phdr) * Segment(const dl_phdr_info& object, ElfW(Word) type) {
  const std::span segments(object.dlpi_phdr, object.dlpi_phnum);
  const auto found = std::ranges::find(segments, type, &ElfW(Phdr)::p_type);
  return found == segments.end() ? nullptr : &*found;
}

// The loader makes the whole pages of the RELRO segment read-only.
bool Write(const dl_phdr_info& object, void** slot, void* value) {
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(slot) & ~(page_size - 1);
  bool read_only = false;
  if (const auto* relro = Segment(object, PT_GNU_RELRO)) {
    const std::uintptr_t start = object.dlpi_addr + relro->p_vaddr;
    read_only = page + page_size > start && page + page_size <= start + relro->p_memsz;
  }
  void* const address = reinterpret_cast<void*>(page);
  if (read_only && mprotect(address, page_size, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (read_only) mprotect(address, page_size, PROT_READ);
  return true;
}

// Calls `visit(object, slot, index)` for each slot of redirects[index].
template <typename Visit>
void ForEachSlot(std::span<const Redirect> redirects, Visit visit) {
  ForEachObject([&](const dl_phdr_info& object) {
    const auto* dynamic = Segment(object, PT_DYNAMIC);
    if (dynamic == nullptr) return;
    const auto value = [&](ElfW(Sxword) tag) -> std::uintptr_t {
      const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + dynamic->p_vaddr);
      while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
      return entry->d_tag == DT_NULL ? 0 : entry->d_un.d_val;
    };
    // glibc makes these addresses absolute; other loaders leave them relative.
    const auto address = [&](ElfW(Sxword) tag) {
      return value(tag) < object.dlpi_addr ? value(tag) + object.dlpi_addr : value(tag);
    };
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
    for (const auto& [table, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
      const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(address(table)),
                                  value(size) / sizeof(ElfW(Rela)));
      for (const auto& relocation : relocations) {
        if (!IsSlot(relocation)) continue;
        const char* name = names + symbols[ELF64_R_SYM(relocation.r_info)].st_name;
        for (std::size_t i = 0; i < redirects.size(); ++i) {
          if (std::strcmp(name, redirects[i].symbol) != 0) continue;
          visit(object, reinterpret_cast<void**>(object.dlpi_addr + relocation.r_offset), i);
        }
      }
    }
  });
}

}  // namespace

void* FindLoadedSymbol(const char* library, const char* symbol) {
  // Python loads libtorch privately, so a global look-up would miss it.
  std::string path;
  ForEachObject([&](const dl_phdr_info& object) {
    const std::string_view name = object.dlpi_name;
    if (name.substr(name.rfind('/') + 1).starts_with(library)) path = name;
  });
  void* const handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const address = dlsym(handle, symbol);
  dlclose(handle);
  return address;
}

bool Patch(std::span<const Redirect> redirects) {
  std::vector<bool> patched(redirects.size());
  bool refused = false;
  ForEachSlot(redirects, [&](const dl_phdr_info& object, void** slot, std::size_t i) {
    patched[i] = true;
    refused = !Write(object, slot, redirects[i].wrapper) || refused;
  });
  return !refused && std::ranges::find(patched, false) == patched.end();
}

void Restore(std::span<const Redirect> redirects) {
  ForEachSlot(redirects, [&](const dl_phdr_info& object, void** slot, std::size_t i) {
    if (*slot == redirects[i].wrapper) Write(object, slot, redirects[i].original);
  });
}

}  // namespace steptare::internal
// NOLINTEND(performance-no-int-to-ptr)
