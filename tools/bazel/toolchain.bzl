"""The pinned compiler, from the prefix that ./dev installs."""

_TRIPLE = "x86_64-conda-linux-gnu"

_BUILD = """
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

filegroup(name = "none")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = ["-fno-omit-frame-pointer"],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = ["{prefix}/lib/gcc", "{prefix}/{triple}"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = ["-Wl,-z,relro,-z,now", "-Wl,--as-needed", "-Wl,-rpath,{prefix}/lib", "-Wl,-rpath-link,{prefix}/lib"],
    link_libs = ["-lstdc++", "-lm"],
    opt_compile_flags = ["-O2", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "local",
    target_system_name = "local",
    tool_paths = {tools},
    toolchain_identifier = "pinned",
    unfiltered_compile_flags = ["-fno-canonical-system-headers"],
)

cc_toolchain(
    name = "gcc",
    all_files = ":none",
    compiler_files = ":none",
    dwp_files = ":none",
    linker_files = ":none",
    objcopy_files = ":none",
    strip_files = ":none",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
"""

def _pinned_toolchain_impl(ctx):
    prefix = ctx.getenv("STEPTARE_PREFIX")
    if not prefix:
        fail("STEPTARE_PREFIX is not set: run Bazel as ./dev bazel.")
    names = ["ar", "cpp", "dwp", "gcc", "gcov", "ld", "llvm-cov", "nm", "objcopy", "objdump", "strip"]
    tools = {name: "%s/bin/%s-%s" % (prefix, _TRIPLE, name) for name in names}
    ctx.file("BUILD", _BUILD.format(prefix = prefix, triple = _TRIPLE, tools = tools))

pinned_toolchain = repository_rule(implementation = _pinned_toolchain_impl)
