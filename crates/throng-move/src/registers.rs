//! Reads and writes JSON registers. Each call takes its store explicitly, because a cutover changes the active one.

use serde::{Serialize, de::DeserializeOwned};
use throng_cluster::{SlotMap, Versioned, convert_store_error, encode_register};
use throng_model::Result;
use throng_store::{Register, Store};

pub(crate) async fn read_register<T: DeserializeOwned + Default>(
    store: &dyn Store,
    name: &str,
) -> Result<Versioned<T>> {
    Versioned::decode(name, store.read_register(name).await.map_err(convert_store_error)?)
}

/// Sets the register `name` to `value`, regardless of its current state.
pub(crate) async fn overwrite_register(store: &dyn Store, name: &str, value: &impl Serialize) -> Result<()> {
    loop {
        let current = store.read_register(name).await.map_err(convert_store_error)?;
        if store.compare_and_swap(name, &current, &encode_register(value)).await.map_err(convert_store_error)? {
            return Ok(());
        }
    }
}

pub(crate) async fn read_slot_map(store: &dyn Store) -> Result<Versioned<SlotMap>> {
    read_register(store, SlotMap::REGISTER).await
}

/// Stores `map` if its register equals `expected`, and returns whether it did.
pub(crate) async fn swap_slot_map(store: &dyn Store, expected: &Register, map: &SlotMap) -> Result<bool> {
    store.compare_and_swap(SlotMap::REGISTER, expected, &encode_register(map)).await.map_err(convert_store_error)
}
