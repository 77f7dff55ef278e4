//! The stores that cannot carry out removals yet.

use anyhow::{Result, bail};
use async_trait::async_trait;
use sparkify_schemas::{Removal, Removals};

use super::batch::Batch;
use super::removing::{Next, Remover};

macro_rules! unready {
    ($store:ty) => {
        #[async_trait(?Send)]
        impl Remover for $store {
            async fn removals(&mut self) -> Result<Vec<Removal>> {
                bail!("this store has no removals yet")
            }
            async fn record(&mut self, _: &[Removal]) -> Result<()> {
                bail!("this store has no removals yet")
            }
            async fn remove(&mut self, _: &Removals, _: i64) -> Result<Next> {
                bail!("this store has no removals yet")
            }
            async fn restore_users(&mut self, _: &str, _: Batch) -> Result<()> {
                bail!("this store has no removals yet")
            }
        }
    };
}

unready!(super::lake::Lake);
