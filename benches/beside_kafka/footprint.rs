//! What a process holds and has read, as Linux counts it.

use std::fs;

/// Anonymous memory and page tables. The page cache is the kernel's.
pub fn memory_mib(process_id: u32) -> f64 {
    sum_of(process_id, "status", &["RssAnon:", "RssShmem:", "VmPTE:"]) / 1024.0
}

/// Those that came from the disk, and not from the page cache.
pub fn disk_read_bytes(process_id: u32) -> f64 {
    sum_of(process_id, "io", &["read_bytes:"])
}

pub fn descriptors(process_id: u32) -> f64 {
    fs::read_dir(format!("/proc/{process_id}/fd")).unwrap().count() as f64
}

pub fn mappings(process_id: u32) -> f64 {
    read(process_id, "maps").lines().count() as f64
}

fn sum_of(process_id: u32, file: &str, labels: &[&str]) -> f64 {
    let text = read(process_id, file);
    let number = |label: &&str| {
        let rest = text.lines().find_map(|line| line.strip_prefix(label));
        let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
        number.unwrap_or_else(|| panic!("process {process_id} shows no {label} in its {file}"))
    };
    labels.iter().map(number).sum()
}

fn read(process_id: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process_id}/{file}")).unwrap()
}
