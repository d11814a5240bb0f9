//! The CPU time that processes have used, as Linux counts it.

use std::fs;
use std::ops::Sub;
use std::path::Path;

/// User and system time together.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    /// Of all threads but a JVM's compilers.
    pub working_seconds: f64,
    /// A server that has run for days has no more to compile, so this is charged to no workload.
    pub compiling_seconds: f64,
}

impl Cpu {
    pub fn of(process_ids: &[u32]) -> Self {
        let mut cpu = Self::default();
        for id in process_ids {
            let process = Path::new("/proc").join(id.to_string());
            let threads = fs::read_dir(process.join("task")).unwrap().flatten();
            let compilers = threads
                .filter_map(|thread| name_and_seconds(&thread.path()))
                .filter(|(name, _)| name.contains("CompilerThre"));
            let compiling: f64 = compilers.map(|(_, seconds)| seconds).sum();
            cpu.working_seconds += name_and_seconds(&process).unwrap().1 - compiling;
            cpu.compiling_seconds += compiling;
        }
        cpu
    }

    pub fn seconds_of_this_thread() -> f64 {
        name_and_seconds(Path::new("/proc/thread-self")).unwrap().1
    }

    pub fn compiling_share(self) -> f64 {
        let all_seconds = self.compiling_seconds + self.working_seconds;
        if all_seconds > 0.0 { self.compiling_seconds / all_seconds } else { 0.0 }
    }
}

impl Sub for Cpu {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            working_seconds: self.working_seconds - earlier.working_seconds,
            compiling_seconds: self.compiling_seconds - earlier.compiling_seconds,
        }
    }
}

/// `None` for a thread that has just ended.
fn name_and_seconds(task: &Path) -> Option<(String, f64)> {
    /// Counted from the first field after the name. The system's time follows.
    const USER_TIME_FIELD: usize = 11;
    let stat = fs::read_to_string(task.join("stat")).ok()?;
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    let times = fields.split_whitespace().skip(USER_TIME_FIELD).take(2);
    let ticks: f64 = times.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    Some((name.to_owned(), ticks / rustix::param::clock_ticks_per_second() as f64))
}
