//! The workload of `profile --demo`: about a second of work, in user code and in the kernel.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read};

use rustix::time::{ClockId, clock_gettime};

use crate::exit::Outcome;

/// The workload as it ran in a virtual machine, for machines that forbid sampling. It embeds its
/// own names.
pub const RECORDING: &[u8] = include_bytes!("demo.data");

pub fn work() -> anyhow::Result<Outcome> {
    let mut zeros = File::open("/dev/zero")?;
    for_a_while(400, || Ok(count_primes(black_box(20_000))))?;
    for_a_while(200, || Ok(longest_collatz_chain(black_box(3_000))))?;
    for_a_while(250, || read_zeros(&mut zeros))?;
    for_a_while(150, || Ok(touch_fresh_pages(black_box(64 << 20))))?;
    Ok(Outcome::Complete)
}

/// CPU time, so that the shares are the same on a busy machine.
fn for_a_while<T>(milliseconds: i64, mut step: impl FnMut() -> io::Result<T>) -> io::Result<()> {
    let end = cpu_milliseconds() + milliseconds;
    while cpu_milliseconds() < end {
        black_box(step()?);
    }
    Ok(())
}

fn cpu_milliseconds() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1000 + i64::from(time.tv_nsec as i32) / 1_000_000
}

// Plain loops keep the time in these functions in a debug build too, where iterators are calls.
#[inline(never)]
fn count_primes(below: u32) -> u32 {
    let mut count = 0;
    let mut candidate = 2;
    while candidate < below {
        let mut divisor = 2;
        while divisor * divisor <= candidate && candidate % divisor != 0 {
            divisor += 1;
        }
        count += (divisor * divisor > candidate) as u32;
        candidate += 1;
    }
    count
}

#[inline(never)]
fn longest_collatz_chain(mut start: u64) -> u32 {
    let mut longest = 0;
    while start > 0 {
        let mut value = start;
        let mut steps = 0;
        while value != 1 {
            value = if value & 1 == 0 {
                value / 2
            } else {
                3 * value + 1
            };
            steps += 1;
        }
        longest = longest.max(steps);
        start -= 1;
    }
    longest
}

#[inline(never)]
fn read_zeros(zeros: &mut File) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    for _ in 0..100 {
        zeros.read_exact(&mut buffer)?;
    }
    Ok(())
}

/// The allocator takes a block of this size straight from the kernel, so each first touch of a page
/// is a fault.
#[inline(never)]
fn touch_fresh_pages(len: usize) -> Vec<u8> {
    let mut memory = vec![0; len];
    for byte in memory.iter_mut().step_by(64 << 10) {
        *byte = 1;
    }
    memory
}
