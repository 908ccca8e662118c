//! `doorward prove` and its manifest.
