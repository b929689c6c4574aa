//! A shared value that stopping its client takes away. Those who are using it keep it until they end.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::{Error, Result};

pub struct Revocable<T>(RwLock<Option<Arc<T>>>);

impl<T> Revocable<T> {
    pub fn new(value: impl Into<Arc<T>>) -> Self {
        Self(RwLock::new(Some(value.into())))
    }

    pub fn get(&self) -> Result<Arc<T>> {
        self.0.read().clone().ok_or(Error::Stopped)
    }

    pub fn revoke(&self) -> Option<Arc<T>> {
        self.0.write().take()
    }
}
