//! The reader of sysfs trees. The input describes a tree, a line at a time:
//!
//! ```text
//! @class/net/eth0                  the directory that the next lines are in
//! speed=1000                       a file
//! device>devices/0000:10:00.0      a link, to a path from the top
//! ```
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

libfuzzer_sys::fuzz_target!(|description: &[u8]| {
    let capture = tempfile::tempdir().unwrap();
    let sys = capture.path().join("sys");
    fs::create_dir(&sys).unwrap();
    let mut directory = sys.clone();
    for line in description.split(|&byte| byte == b'\n') {
        // A line that the file system refuses only leaves the tree different.
        let _ = build(&sys, &mut directory, line);
    }
    if let Ok(topology) = rail_manager::Topology::from_path(capture.path()) {
        manyrail_fuzz::try_topology(&topology);
    }
});

fn build(sys: &Path, directory: &mut PathBuf, line: &[u8]) -> io::Result<()> {
    if let Some(path) = line.strip_prefix(b"@") {
        *directory = beneath(sys, path);
        return fs::create_dir_all(directory);
    }
    let Some(at) = line.iter().position(|byte| b"=>".contains(byte)) else {
        return Ok(());
    };
    let (path, rest) = (beneath(directory, &line[..at]), &line[at + 1..]);
    match line[at] {
        b'=' => fs::write(path, rest),
        _ => symlink(beneath(sys, rest), path),
    }
}

/// `path` below `top`, less whatever could lead out of it. Its depth is bounded for the clean-up.
fn beneath(top: &Path, path: &[u8]) -> PathBuf {
    let parts = Path::new(OsStr::from_bytes(path)).components();
    let names = parts.filter(|part| matches!(part, Component::Normal(_)));
    top.components().chain(names.take(12)).collect()
}
