// SPDX-License-Identifier: MIT
#include "catalog/copy_designs.h"

#include "catalog/db.h"

#define SELECT_DESIGNS "SELECT id, data, bar, shrink, built FROM designs "

int design_store(struct catalog *catalog, struct stored_design *stored, struct error *err)
{
	int ret;

	ret = db_number(
		catalog, &stored->id, err,
		"INSERT INTO designs (data, bar, shrink, chosen, built) VALUES (?1, ?2, ?3, ?4, 0)"
		" ON CONFLICT DO UPDATE SET bar = ?2, shrink = ?3, chosen = ?4 RETURNING id",
		DB_DESIGN(&stored->design), DB_REAL(stored->bar), DB_REAL(stored->shrink),
		DB_INT(catalog->sequence));
	if (ret)
		return ret;
	return db_run(catalog, err, "DELETE FROM suitabilities WHERE design = ?",
		      DB_INT(stored->id));
}

static void read_design(void *item, sqlite3_stmt *row)
{
	struct stored_design *stored = item;

	db_design(row, 1, &stored->design);
	if (!stored->design.side)
		return;
	stored->id = sqlite3_column_int64(row, 0);
	stored->bar = sqlite3_column_double(row, 2);
	stored->shrink = sqlite3_column_double(row, 3);
	stored->built = sqlite3_column_int64(row, 4);
}

/* A damaged design counts as absent. */
static int find_one(struct catalog *catalog, struct stored_design *stored, struct error *err,
		    const char *sql, const struct db_value *values)
{
	int ret;

	*stored = (struct stored_design){ 0 };
	ret = db_read_first(catalog, stored, read_design, err, sql, values);
	return ret < 0 ? ret : stored->id != 0;
}

int design_find_newest(struct catalog *catalog, struct stored_design *stored, bool built,
		       struct error *err)
{
	return find_one(catalog, stored, err,
			SELECT_DESIGNS "WHERE built >= ? ORDER BY chosen DESC",
			DB_VALUES(DB_INT(built)));
}

int design_find(struct catalog *catalog, struct stored_design *stored,
		const struct copy_design *design, struct error *err)
{
	return find_one(catalog, stored, err, SELECT_DESIGNS "WHERE data = ?",
			DB_VALUES(DB_DESIGN(design)));
}

int suitability_store(struct catalog *catalog, int64_t design, const struct digest *origin,
		      int input, struct suitability suitability, struct error *err)
{
	return db_run(catalog, err,
		      "REPLACE INTO suitabilities SELECT id, ?, ?, ?, ? FROM designs WHERE id = ?",
		      DB_DIGEST(origin), DB_INT(input), DB_REAL(suitability.agreement),
		      DB_INT(suitability.good), DB_INT(design));
}

static void read_suitability(void *item, sqlite3_stmt *row)
{
	struct suitability *suitability = item;

	suitability->agreement = sqlite3_column_double(row, 0);
	suitability->good = sqlite3_column_int(row, 1);
}

int suitability_find(struct catalog *catalog, int64_t design, const struct digest *origin,
		     int input, struct suitability *suitability, struct error *err)
{
	return db_get(catalog, suitability, read_suitability, err,
		      "SELECT agreement, good FROM suitabilities"
		      " WHERE design = ? AND origin = ? AND input = ?",
		      DB_INT(design), DB_DIGEST(origin), DB_INT(input));
}

/* A deep version that reads copies has its design near the start of its part "tail". */
int designs_drop_unneeded(struct catalog *catalog, struct error *err)
{
	return db_run(
		catalog, err,
		"DELETE FROM designs WHERE id IN (SELECT id FROM designs old"
		" WHERE chosen < (SELECT max(chosen) FROM designs)"
		" AND NOT EXISTS (SELECT 1 FROM backbones WHERE design = old.data)"
		" AND NOT EXISTS (SELECT 1 FROM parts p JOIN heads h ON h.id = head"
		"  WHERE serving AND p.name = 'tail' AND instr(substr(p.data, 1, 256), old.data))"
		" AND NOT EXISTS (SELECT 1 FROM copies c WHERE design = old.id AND NOT EXISTS"
		"  (SELECT 1 FROM copies JOIN designs d ON d.id = design"
		"   WHERE content = c.content AND d.chosen > old.chosen)))");
}
