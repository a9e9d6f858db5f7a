// SPDX-License-Identifier: MIT
#include "catalog/copy_designs.h"

#include "catalog/db.h"

#define SELECT_DESIGNS "SELECT id, data, bar, shrink, built FROM designs "

int design_store(struct catalog *catalog, struct stored_design *stored, struct error *err)
{
	return db_number(
		catalog, &stored->id, err,
		"INSERT INTO designs (data, bar, shrink, chosen, built) VALUES (?1, ?2, ?3, ?4, 0)"
		" ON CONFLICT DO UPDATE SET bar = ?2, shrink = ?3, chosen = ?4 RETURNING id",
		DB_DESIGN(&stored->design), DB_REAL(stored->bar), DB_REAL(stored->shrink),
		DB_INT(catalog->sequence)) ?:
		db_run(catalog, err, "DELETE FROM suitabilities WHERE design = ?", DB_INT(stored->id));
}

static int find_one(struct catalog *catalog, struct stored_design *stored, struct error *err,
		    const char *sql, const struct db_value *values)
{
	sqlite3_stmt *row;
	int ret = db_start(catalog, &row, err, sql, values);

	*stored = (struct stored_design){ 0 };
	if (ret <= 0)
		return ret;
	db_design(row, 1, &stored->design);
	if (stored->design.side)
		*stored = (struct stored_design){ sqlite3_column_int64(row, 0), stored->design,
						  sqlite3_column_double(row, 2),
						  sqlite3_column_double(row, 3),
						  sqlite3_column_int64(row, 4) };
	db_stop(row);
	return stored->id != 0;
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

int suitability_find(struct catalog *catalog, int64_t design, const struct digest *origin,
		     int input, struct suitability *suitability, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_first(catalog, &row, err,
			   "SELECT agreement, good FROM suitabilities WHERE design = ? AND origin "
			   "= ? AND input = ?",
			   DB_INT(design), DB_DIGEST(origin), DB_INT(input));

	if (ret > 0) {
		*suitability = (struct suitability){ sqlite3_column_double(row, 0),
						     sqlite3_column_int(row, 1) };
		db_stop(row);
	}
	return ret;
}

/* A deep version's tail names its design, if it has one. */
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
