//! `sched`, `lock`, `trace -i` and `report --histogram` on made-up recordings, whose answers are
//! known.

mod histogram;
mod lock;
mod made_up;
mod sched;
mod trace;
