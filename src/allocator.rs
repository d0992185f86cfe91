//! glibc gives each tensor over 32 MB back to the system, and fetching those pages anew takes half of a
//! training step on large maps. mimalloc keeps them, and takes over libtorch's allocations too.

#[cfg(all(feature = "torch", target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
