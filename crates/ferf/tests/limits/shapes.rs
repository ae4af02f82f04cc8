//! Sound recordings that once cost the square of their size. At these sizes, that would be many
//! times what `capped` allows.

use testkit::Sandbox;
use testkit::shapes::{self, Shape};

use super::{FERF, SMALL, capped};

/// How many tables give all their samples to `f0`, in which every stack ends.
fn whole_tables(shape: Shape, size: u64) -> usize {
    let sandbox = Sandbox::new(FERF);
    shapes::record(shape, size, &sandbox.root().join("many")).save(sandbox.root());
    let ran = capped(&sandbox, SMALL, "report -s sym --percent-limit 99");
    assert_eq!(ran.status, Some(0), "{}", ran.stderr);
    let is_whole = |line: &&str| line.contains("100.00%") && line.trim_end().ends_with("[.] f0");
    ran.stdout.lines().filter(is_whole).count()
}

#[test]
fn one_address_that_is_mapped_again_and_again() {
    assert_eq!(whole_tables(Shape::Remap, 30_000), 1);
    assert_eq!(whole_tables(Shape::Reload, 30_000), 1);
}

#[test]
fn a_long_chain_of_forks() {
    assert_eq!(whole_tables(Shape::Chain, 8000), 1);
}

#[test]
fn many_events_in_many_functions() {
    assert_eq!(whole_tables(Shape::Events, 500), 500);
}
