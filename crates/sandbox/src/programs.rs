//! The programs that a run starts, as the supervisor is told of them.

/// With the ids that the machine has for it, and not those of the run's own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    /// The id of its group's first process.
    pub group: i32,
    /// It tells the process from a later one with the same id.
    pub began: u64,
}

/// What was asked for. The run can still change the path and the arguments before the kernel reads them.
#[derive(Debug)]
pub struct ProgramStart {
    /// An absolute path, or `?` if the caller's memory could not be read.
    pub program: String,
    /// The first is the name by which it is called.
    pub arguments: Vec<String>,
    /// There are more than these.
    pub is_cut: bool,
    pub folder: String,
    pub process: Process,
}

impl ProgramStart {
    /// How many bytes of arguments are read.
    pub const MAX_ARGUMENTS: usize = 32 << 10;
}

pub trait ProgramObserver: Send + Sync {
    /// The program waits until `let_start` is called.
    fn starting(&self, program: ProgramStart, let_start: &mut dyn FnMut());

    /// The run's programs cannot be seen here.
    fn unavailable(&self, why: &str);
}

/// The command itself.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "no rung there sees programs"))]
pub(crate) struct Launched {
    pub program: std::path::PathBuf,
    pub arguments: Vec<String>,
    pub folder: std::path::PathBuf,
}
