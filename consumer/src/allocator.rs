//! Settings of glibc's allocator that lower the peak of memory. They must be made before there is a second thread.
#![allow(unsafe_code)]

/// Once a batch is freed, glibc serves later ones from its heaps and keeps their pages, which adds half to the peak.
pub fn return_large_blocks_to_the_system() {
    // SAFETY: it only sets a number in the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// The lake's work moves among threads, and a heap for each would keep the pages of its largest task.
pub fn share_one_heap() {
    // SAFETY: as above.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
