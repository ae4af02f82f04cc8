//! Each thread's stacks in time order, for the flame chart and the lanes of states.
//!
//! A step is a time and the node that holds from then on. When there are too many, only the last
//! step in each grain of time is kept: that leaves all that is longer than a grain where it was.

use serde_json::{Value, json};

use crate::export::stream::Row;
use crate::export::timed::Thread;
use crate::export::timed::spans::{Span, Spans};
use crate::flame_tree::ROOT;
use crate::numbered::Numbered;

/// They take about 3 MB of a page. The steps of a trace repeat, and so compress far better.
const MOST_SAMPLED_STEPS: usize = 700_000;
const MOST_TRACED_STEPS: usize = 4_000_000;
const SAMPLED_GRAIN: u64 = 1000;
/// The node of a time without a stack.
const GAP: u32 = ROOT;
/// Of an event that is no clock, before anything is known of its pace.
const FIRST_LENGTH: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    input: usize,
    /// `None` for traced calls.
    event: Option<usize>,
    pid: i32,
    tid: i32,
}

#[derive(Default)]
struct Chart {
    comm: u32,
    /// These two are by step, and the times are in grains.
    times: Vec<u64>,
    nodes: Vec<u32>,
    /// Where the last stack ends, unless it is a traced one.
    end: Option<u64>,
    /// Of the last sample.
    length: Option<u64>,
    last_time: Option<u64>,
    wall: Spans<u32>,
}

impl Chart {
    fn push(&mut self, mut time: u64, node: u32) {
        if let Some(&last) = self.times.last()
            && last >= time
        {
            time = last;
            self.times.pop();
            self.nodes.pop();
        }
        if self.nodes.last().copied().unwrap_or(GAP) != node {
            self.times.push(time);
            self.nodes.push(node);
        }
    }

    fn double_grain(&mut self) {
        let times = std::mem::take(&mut self.times);
        let nodes = std::mem::take(&mut self.nodes);
        for (time, node) in std::iter::zip(times, nodes) {
            self.push(time / 2, node);
        }
    }
}

pub struct Charts {
    keys: Numbered<Key>,
    charts: Vec<Chart>,
    step_count: usize,
    most_steps: usize,
    /// In nanoseconds.
    pub grain: u64,
    pub is_thinned: bool,
}

impl Charts {
    pub fn new(is_traced: bool) -> Charts {
        let (most_steps, grain) = if is_traced {
            (MOST_TRACED_STEPS, 1)
        } else {
            (MOST_SAMPLED_STEPS, SAMPLED_GRAIN)
        };
        Charts {
            keys: Numbered::default(),
            charts: Vec::new(),
            step_count: 0,
            most_steps,
            grain,
            is_thinned: false,
        }
    }

    fn index(&mut self, input: usize, event: Option<usize>, thread: Thread) -> usize {
        let Thread { pid, tid, comm } = thread;
        let index = self.keys.number(Key {
            input,
            event,
            pid,
            tid,
        }) as usize;
        self.charts.resize_with(self.keys.len(), Chart::default);
        self.charts[index].comm = comm;
        index
    }

    pub fn add_call(&mut self, input: usize, thread: Thread, time: u64, node: u32) {
        let index = self.index(input, None, thread);
        self.push(index, time, node);
    }

    /// A clock's sample lasts for its period, and any other for about the thread's recent pace.
    pub fn add_sample(&mut self, input: usize, row: &Row, is_clock: bool, node: u32) {
        let index = self.index(input, Some(row.event), row.thread());
        let chart = &mut self.charts[index];
        if let Some(activity) = row.activity {
            for span in chart
                .wall
                .add(row.time, row.period, activity.is_pooled, node)
            {
                self.add_span(index, span, 0);
            }
            return;
        }

        let mut length = chart.length.unwrap_or(FIRST_LENGTH);
        if is_clock {
            length = row.period;
        } else if let Some(last) = chart.last_time {
            length = row.time.saturating_sub(last).min(length.saturating_mul(2));
        }
        length = length.max(self.grain);
        chart.length = Some(length);
        chart.last_time = Some(row.time);
        let span = Span {
            start: row.time,
            end: row.time.saturating_add(length),
            what: node,
        };
        // A sample is never quite on time.
        self.add_span(index, span, length / 2);
    }

    /// Up to `slack` nanoseconds since the last span are no gap.
    fn add_span(&mut self, index: usize, span: Span<u32>, slack: u64) {
        if let Some(end) = self.charts[index].end.replace(span.end)
            && span.start.saturating_sub(end) > slack
        {
            self.push(index, end, GAP);
        }
        self.push(index, span.start, span.what);
    }

    fn push(&mut self, index: usize, time: u64, node: u32) {
        let chart = &mut self.charts[index];
        self.step_count -= chart.times.len();
        chart.push(time / self.grain, node);
        self.step_count += chart.times.len();

        while self.step_count > self.most_steps && self.grain < 1 << 62 {
            self.grain *= 2;
            self.is_thinned = true;
            self.charts.iter_mut().for_each(Chart::double_grain);
            self.step_count = self.charts.iter().map(|it| it.times.len()).sum();
        }
    }

    /// After the last sample.
    pub fn close(&mut self) {
        for index in 0..self.charts.len() {
            for span in self.charts[index].wall.finish() {
                self.add_span(index, span, 0);
            }
            if let Some(end) = self.charts[index].end {
                self.push(index, end, GAP);
            }
        }
    }

    /// An entry for each chart that has steps.
    pub fn table(&self) -> Vec<Value> {
        let mut table = Vec::new();
        for (key, chart) in self.keys.iter().zip(&self.charts) {
            let Some(first) = chart.times.first() else {
                continue;
            };
            table.push(json!({
                "input": key.input,
                "event": key.event.map_or(-1, |event| event as i64),
                "pid": key.pid,
                "tid": key.tid,
                "comm": chart.comm,
                "start": (first * self.grain).to_string(),
                "steps": chart.times.len(),
            }));
        }
        table
    }

    /// For each chart the distances between its times, and then its nodes.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.charts.iter().flat_map(|chart| {
            let first = chart.times.first().map(|_| 0);
            let distances = chart.times.windows(2).map(|pair| pair[1] - pair[0]);
            let nodes = chart.nodes.iter().map(|&node| node.into());
            first.into_iter().chain(distances).chain(nodes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_what_is_long() {
        let mut charts = Charts::new(true);
        charts.most_steps = 100;
        let thread = Thread {
            pid: 1,
            tid: 1,
            comm: 0,
        };
        for time in 0..4000 {
            let is_in_long_call = (1000..2000).contains(&time);
            let node = if is_in_long_call { 9 } else { 1 + time % 7 };
            charts.add_call(0, thread, time.into(), node);
        }
        let Chart { times, nodes, .. } = &charts.charts[0];
        assert!(charts.is_thinned && times.len() <= 100);
        let step = nodes.iter().position(|&node| node == 9).unwrap();
        assert!((times[step] * charts.grain).abs_diff(1000) < charts.grain);
        assert!((times[step + 1] * charts.grain).abs_diff(2000) < charts.grain);
    }
}
