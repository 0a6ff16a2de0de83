//! Pages of history. A page is encoded once, and all readers share its bytes until a change invalidates it.

mod body;
mod cache;
mod dependencies;
mod plan;

pub use body::PageBody;
pub(super) use cache::{CachedPage, PageCache};
pub(super) use plan::PagePlan;
