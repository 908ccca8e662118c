//! `doorward drift` and its snapshots.
