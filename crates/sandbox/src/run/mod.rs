//! A run's processes, on any rung. The supervisor holds a `Sandbox`, which forks the keeper, which forks the launcher,
//! which becomes the command.

mod child;
mod handle;
mod keeper;
mod launcher;
mod relay;
mod sandbox;
mod side_thread;

pub use child::RunSocket;
pub use handle::SandboxHandle;
pub use sandbox::Sandbox;
pub use side_thread::SideThread;
