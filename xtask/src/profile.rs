//! What a server is tuned for.

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Profile {
    /// The server's own defaults, a full JIT compiler and a large heap.
    Benchmark,
    /// A quick start and little work when idle.
    #[default]
    Test,
}
