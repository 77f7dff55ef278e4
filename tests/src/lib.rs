//! The harness of the end-to-end tests. It uses none of the product's crates, only its binaries.
//!
//! A test makes a [`Pipeline`], feeds it, runs the binaries, and compares the stores with a [`Model`]:
//!
//! ```ignore
//! let pipeline = Pipeline::new();
//! let events = [play(1, 1, 0)];
//! pipeline.send_events(&events);
//! pipeline.catch_up();
//! pipeline.assert_stores_match(&Model::new(&events, &[]));
//! ```
//!
//! Every function panics on failure, since only tests call them.

mod delta_reader;
mod kafka;
mod lake;
mod model;
mod pipeline;
mod program;
mod prometheus;
pub mod records;
mod relay;
mod staging;
mod stores;
mod wait;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use delta_reader::python;
pub use kafka::{Kafka, Record};
pub use lake::{DeltaTable, Lake};
pub use model::Model;
pub use pipeline::{Pipeline, Servers};
pub use program::{Finished, Program, Running, http_get};
pub use prometheus::{Prometheus, promtool};
pub use relay::Relay;
pub use stores::{Cassandra, Postgres, Row, Store, Table, difference};
pub use wait::{eventually, wait_until};

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A path in the folder given to `cargo xtask test --public-data`. Tests that call this are `#[ignore]`d.
pub fn public_data(path: &str) -> PathBuf {
    let folder = std::env::var_os(xtask::stack::PUBLIC_DATA_VARIABLE);
    Path::new(&folder.expect("this test needs `cargo xtask test --public-data DIR`")).join(path)
}

/// Runs a driver's future to its end, so that tests can be plain functions.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
    RUNTIME.block_on(future)
}
