//! Brings late and replaced songs to older plays, in a pass over `songplays` that goes a step at a time.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use delta_kernel::arrow::array::StringArray;
use sparkify_schemas::tables::{ARTISTS, SONGPLAYS, SONGS};
use sparkify_schemas::{Link, MatchKey};

use super::delta::Change;
use super::frame::Frame;
use super::songs::{Songs, without_songs};
use super::tables::Tables;
use super::{merge, positions};
use crate::store::catalogue::Catalogue;
use crate::store::position::{Positions, next_offset};

/// A pass reads the whole table, so the next waits this many times as long as it took, up to the limit.
const REST_FACTOR: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(30 * 60);

/// What is played, and then the link.
const COLUMNS: [&str; 5] = ["song_title", "artist_name", "length", "song_id", "artist_id"];

/// A pass that is cut short begins again, and finds little to rewrite where it has been.
#[derive(Default)]
pub struct Relinker {
    pass: Option<Pass>,
    rests_until: Option<Instant>,
}

struct Pass {
    /// Those of `songs` when it began. Later songs ask for another pass.
    songs: Positions,
    /// The artists that had no song then. No play refers to them once it is over.
    orphans: Frame,
    /// The paths of the files whose links are right.
    done: HashSet<String>,
    took: Duration,
}

/// Whether some songs have yet to reach older plays.
pub fn is_needed(tables: &Tables) -> bool {
    positions::is_behind(&tables[SONGPLAYS].state.linked, &tables[SONGS].state.positions)
}

/// Commits rows of `songplays` that were linked to the songs as they are now.
pub fn commit_plays(tables: &mut Tables, mut change: Change) -> Result<()> {
    // While `songs` is being filled again, it has fewer songs than the older plays were linked to.
    let songs = &tables[SONGS].state.positions;
    change.state.linked.retain(|source, linked| linked.next_offset <= next_offset(songs, source));
    change.state.written_with = tables.latest_versions();
    change.state.written_with.remove(SONGPLAYS.name);
    tables[SONGPLAYS].commit(change)
}

impl Relinker {
    pub fn is_due(&self) -> bool {
        self.pass.is_some() || self.rests_until.is_none_or(|end| end <= Instant::now())
    }

    /// Goes on until the deadline, and for at least one file. Gives the number of plays whose links it changed.
    pub fn step(&mut self, tables: &mut Tables, songs: &mut Songs, deadline: Instant) -> Result<u64> {
        let began = Instant::now();
        let mut pass = match self.pass.take() {
            Some(pass) => pass,
            None => Pass {
                songs: tables[SONGS].state.positions.clone(),
                orphans: songs.orphans(tables)?,
                done: HashSet::new(),
                took: Duration::ZERO,
            },
        };
        let (catalogue, plays) = (songs.catalogue(&tables[SONGS])?, &tables[SONGPLAYS]);
        let files: Vec<_> = plays.files.iter().filter(|file| !pass.done.contains(&file.path)).cloned().collect();
        let (mut change, mut relinked) = (plays.change(), 0);
        for (file, content) in files.iter().zip(plays.fetch_each(&files)) {
            let content = content?;
            let links = Links::of(&plays.decode(file, content.clone(), &COLUMNS)?, catalogue);
            if links.wrong > 0 {
                relinked += links.wrong;
                change.add(links.put_in(&plays.decode(file, content, &SONGPLAYS.names())?)?)?;
                change.remove(file);
            }
            pass.done.insert(file.path.clone());
            if Instant::now() > deadline {
                break;
            }
        }
        change.finish()?;
        pass.done.extend(change.added_files().map(|file| file.path.clone()));
        if relinked > 0 {
            commit_plays(tables, change)?;
        }

        pass.took += began.elapsed();
        if files.iter().all(|file| pass.done.contains(&file.path)) {
            self.rests_until = Some(Instant::now() + LONGEST_REST.min(pass.took * REST_FACTOR));
            pass.finish(tables, catalogue)?;
        } else {
            self.pass = Some(pass);
        }
        Ok(relinked)
    }
}

impl Pass {
    fn finish(self, tables: &mut Tables, catalogue: &Catalogue) -> Result<()> {
        let mut artists = tables[ARTISTS].change();
        merge::remove(&tables[ARTISTS], &mut artists, &without_songs(&self.orphans, catalogue))?;
        tables[ARTISTS].commit(artists)?;

        let mut plays = tables[SONGPLAYS].change();
        plays.state.linked = self.songs;
        commit_plays(tables, plays)
    }
}

/// The right link for each play of a file.
struct Links<'c> {
    right: Vec<Option<Link<'c>>>,
    /// How many plays have another.
    wrong: u64,
}

impl<'c> Links<'c> {
    fn of(plays: &Frame, catalogue: &'c Catalogue) -> Links<'c> {
        let columns = COLUMNS.map(|name| SONGPLAYS.index(name));
        let mut links = Links { right: Vec::with_capacity(plays.len()), wrong: 0 };
        for row in plays.rows() {
            let [title, artist, length, song_id, artist_id] = columns.map(|column| plays.get(row, column));
            let link =
                catalogue.link(title.text().and_then(|title| MatchKey::new(title, artist.text(), length.double())));
            links.wrong += u64::from(Link::values(link) != [song_id, artist_id]);
            links.right.push(link);
        }
        links
    }

    fn put_in(&self, plays: &Frame) -> Result<Frame> {
        let song_ids: StringArray = self.right.iter().map(|link| link.map(|link| link.song_id)).collect();
        let artist_ids: StringArray = self.right.iter().map(|link| link.map(|link| link.artist_id)).collect();
        plays.with_column(SONGPLAYS.index("song_id"), song_ids)?.with_column(SONGPLAYS.index("artist_id"), artist_ids)
    }
}
