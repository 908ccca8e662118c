//! Other tools' settings as a policy. What has no equivalent is reported, and never widened in silence.

mod convert;
mod detect;
mod files;
mod host_list;
mod sandbox_runtime;
mod smokescreen;
mod vercel;

pub use convert::Imported;
pub use detect::import;
