//! The migration of a format 1 store: its result, its interruptions, and the stores that it refuses.

mod format_1;
mod interrupting_store;
mod interruptions;
mod refusals;
mod replay;
