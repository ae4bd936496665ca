use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::app::App;
use super::keys::{Action, BINDINGS};
use crate::profile::Profile;
use crate::views::Query;
use crate::views::testing::profile;

fn split() -> Profile {
    profile(&[("main/heavy/work", 600), ("main/light/work", 300), ("main/+folded_in", 100)])
}

fn screen(app: &mut App, width: u16, height: u16) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| super::draw::draw(app, frame)).unwrap();
    let buffer = terminal.backend().buffer();
    (0..height)
        .map(|y| (0..width).map(|x| buffer[(x, y)].symbol()).collect::<String>().trim_end().to_owned())
        .collect()
}

#[test]
fn the_first_screen_has_the_hot_path_open() {
    assert_eq!(
        screen(&mut App::new(&split(), Query::default()), 80, 10)[..9],
        [
            "1.00 s cpu-time",
            "1000 samples, 0 lost, 100% complete stacks",
            "      inclusive       exclusive  function",
            "  1.00 s   100%                  ▾ main",
            "  600 ms  60.0%                  ├─▾ heavy",
            "  600 ms  60.0%   600 ms  60.0%  │   work",
            "  300 ms  30.0%                  ├─▸ light",
            "  100 ms  10.0%   100 ms  10.0%  └─  folded_in (inlined)",
            "work  app",
        ]
    );
}

#[test]
fn left_goes_to_the_caller_and_closes_it_and_right_undoes_that() {
    let profile = split();
    let mut app = App::new(&profile, Query::default());
    let mut press = |action| {
        let _ = app.update(action);
        (app.pane.tree.name(app.pane.selected().unwrap()), app.pane.outline.rows.len())
    };
    let seen = [Action::Close, Action::Close, Action::Open, Action::Open].map(&mut press);
    assert_eq!(seen, [("heavy", 5), ("heavy", 4), ("heavy", 5), ("work", 5)]);
}

#[test]
fn the_end_of_a_deep_hot_path_is_on_screen() {
    let deep = format!("{}leaf", "f/".repeat(5000));
    let profile = profile(&[(&deep, 1)]);
    assert!(
        screen(&mut App::new(&profile, Query::default()), 80, 24)[3..22]
            .iter()
            .any(|row| row.ends_with("leaf"))
    );
}

#[test]
fn every_key_at_every_size_leaves_the_cursor_on_a_row() {
    for profile in [split(), profile(&[])] {
        let mut app = App::new(&profile, Query::default());
        for (binding, (width, height)) in
            BINDINGS.iter().cycle().zip([(0, 0), (1, 1), (10, 3), (40, 6), (200, 60)].repeat(30))
        {
            let _ = app.update(binding.action);
            screen(&mut app, width, height);
            assert_eq!(app.pane.selected().is_some(), profile.quality.samples > 0);
        }
    }
}
