//! Where the calling process runs.

use crate::{CpuSet, ValueError};

/// Launchers' variables for the local rank and size. The first pair that is set counts.
const LAUNCHERS: [(&str, &str); 6] = [
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PSC_MPI_NODE_RANK", "PSC_MPI_PPN"),
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
    ("CCL_LOCAL_RANK", "CCL_LOCAL_SIZE"),
];

/// The process that a plan is for. The default is unbound and alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// The CPUs that it is bound to; `None` for all.
    pub cpus: Option<CpuSet>,
    /// Its place among the job's processes on this host.
    pub local_rank: Option<LocalRank>,
}

impl Process {
    /// This process: its CPU binding, and the local rank that its launcher gave it.
    pub fn current() -> Self {
        // Unlike the system call, this needs no guess at the number of CPUs.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let binding = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let number = |name| std::env::var(name).ok()?.trim().parse().ok();
        Self {
            cpus: binding.and_then(|list| list.parse().ok()),
            local_rank: LAUNCHERS
                .iter()
                .find_map(|(rank, size)| LocalRank::new(number(rank)?, number(size)?).ok()),
        }
    }
}

/// A process's place among the processes of its job on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalRank {
    rank: u32,
    size: u32,
}

impl LocalRank {
    /// Rank `rank` of `size`, counting from 0. `size` is at most 65536.
    pub fn new(rank: u32, size: u32) -> Result<Self, ValueError> {
        const MAX_SIZE: u32 = 1 << 16;
        if size > MAX_SIZE {
            return Err(ValueError(format!(
                "a local size of {size} is past the limit of {MAX_SIZE}"
            )));
        }
        if rank >= size {
            return Err(ValueError(format!(
                "local rank {rank} must be below the local size, {size}; ranks count from 0"
            )));
        }
        Ok(Self { rank, size })
    }

    /// The rank, from 0.
    pub fn rank(self) -> u32 {
        self.rank
    }

    /// How many of the job's processes the host has.
    pub fn size(self) -> u32 {
        self.size
    }
}
