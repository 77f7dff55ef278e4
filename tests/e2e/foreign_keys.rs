//! An analyst may add foreign keys between the star tables.

use serde_json::json;
use sparkify_tests::records::{jumble, song, with};
use sparkify_tests::{Model, Pipeline, Store};

pub const FOREIGN_KEYS: &str = "
    ALTER TABLE {ns}.songplays
        ADD FOREIGN KEY (user_id) REFERENCES {ns}.users, ADD FOREIGN KEY (start_time) REFERENCES {ns}.time,
        ADD FOREIGN KEY (song_id) REFERENCES {ns}.songs, ADD FOREIGN KEY (artist_id) REFERENCES {ns}.artists;
    ALTER TABLE {ns}.songs ADD FOREIGN KEY (artist_id) REFERENCES {ns}.artists";

#[test]
fn foreign_keys_stop_no_write_no_repair_and_no_rebuild() {
    let pipeline = Pipeline::new();
    let run = |arguments: &[&str]| {
        pipeline.consumer(arguments).args(["--sink", "postgres", "--give-up-after", "5s"]).succeed()
    };
    run(&["--until-caught-up"]);
    let postgres = pipeline.postgres();
    postgres.execute(FOREIGN_KEYS);
    let mut model = Model::default();
    // The last song takes an artist's only song, and so their plays, to a new artist.
    let moved = with(song(9), json!({"artist_id": "new"}));
    for (events, songs) in [(jumble(1, 300, 10), (0..10).map(song).collect()), (vec![], vec![moved])] {
        pipeline.send_songs(&songs);
        pipeline.send_events(&events);
        run(&["--until-caught-up"]);
        model.add_events(&events);
        model.add_songs(&songs);
        pipeline.assert_store_matches(Store::Postgres, &model);
    }

    postgres.execute(
        "TRUNCATE {ns}.songplays, {ns}.users, {ns}.songs, {ns}.artists, {ns}.time;
         INSERT INTO {ns}.artists VALUES ('stray'); INSERT INTO {ns}.songs VALUES ('stray', '', 'stray')",
    );
    for command in [&["verify", "--repair"], &["rebuild", "--yes"]] {
        run(command);
        pipeline.assert_store_matches(Store::Postgres, &model);
    }
}
