//! The names of kernel functions, which only the caller knows.

/// Names kernel addresses for `%pS` and `%ps`. A view implements it, and is asked once for each
/// such conversion in each record that it prints. The address may be any number.
pub trait KernelNames {
    /// Appends the name of the function at `address` and returns the offset into it, or does
    /// nothing.
    fn append_name(&mut self, address: u64, out: &mut Vec<u8>) -> Option<u64>;
}

impl<F: FnMut(u64, &mut Vec<u8>) -> Option<u64>> KernelNames for F {
    fn append_name(&mut self, address: u64, out: &mut Vec<u8>) -> Option<u64> {
        self(address, out)
    }
}

/// Leaves every address a number.
pub struct NoNames;

impl KernelNames for NoNames {
    fn append_name(&mut self, _: u64, _: &mut Vec<u8>) -> Option<u64> {
        None
    }
}
