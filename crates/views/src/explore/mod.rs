//! The model behind the terminal browser and `top`: samples that are gathered once, and can then
//! be looked at in many ways.

mod decay;
mod flame;
mod gathered;
mod shorten;
mod zoom;

pub use decay::Decay;
pub use flame::Flames;
pub use gathered::{Gathered, Spot};
pub use shorten::shorten;
pub use zoom::{Task, Time, Zoom};
