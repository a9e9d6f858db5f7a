// SPDX-License-Identifier: MIT
#include "model/config/json_fields.h"

#include <fnmatch.h>
#include <string.h>

#define NUMBER (1 << JSON_INTEGER | 1 << JSON_REAL)

int config_check_types(json_t *object, struct error *err)
{
	static const struct {
		const char *keys, *kind;
		unsigned int types;
	} rules[] = {
		{ "@(crop_pct|resample|rescale_factor|layer_norm_eps)", "a number", NUMBER },
		{ "@(num_attention_heads|num_heads|width|height|shortest_edge)", "a number",
		  NUMBER },
		{ "@(interpolation|crop_mode|global_pool|hidden_act)", "text", 1 << JSON_STRING },
		{ "@(image_processor|feature_extractor|problem)_type", "text", 1 << JSON_STRING },
		{ "@(do_*|downsample_in_*|use_swiglu_ffn)", "true or false",
		  1 << JSON_TRUE | 1 << JSON_FALSE },
		{ "@(size|crop_size)", "a number or an object", NUMBER | 1 << JSON_OBJECT },
		{ "@(label_names|id2label)", "a list or an object",
		  1 << JSON_ARRAY | 1 << JSON_OBJECT },
		{ "@(pretrained_cfg|model_args|vision_config|text_config|weight_map)", "an object",
		  1 << JSON_OBJECT },
	};
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
			if (!json_is_null(value) && !(rules[i].types >> json_typeof(value) & 1) &&
			    !fnmatch(rules[i].keys, key, FNM_EXTMATCH))
				return error_set(err, -EINVAL, "%s must be %s", key, rules[i].kind);
	return 0;
}

size_t byte_order_mark_size(const char *text, size_t size)
{
	return size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

int config_load_json(json_t **root, const char *text, size_t size, struct error *err)
{
	size_t skip = byte_order_mark_size(text, size);
	json_error_t problem;

	*root = json_loadb(text + skip, size - skip, 0, &problem);
	if (!*root)
		return error_set(err, -EINVAL, "not valid UTF-8 JSON: line %d: %s", problem.line,
				 problem.text);
	return 0;
}

int config_load_object(json_t **root, const char *text, size_t size, struct error *err)
{
	static const char *const nested[] = { "pretrained_cfg", "model_args", "size", "crop_size" };
	int ret = config_load_json(root, text, size, err);

	if (ret)
		return ret;
	if (!json_is_object(*root))
		return error_set(err, -EINVAL, "not a JSON object");
	ret = config_check_types(*root, err);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(nested); i++)
		ret = config_check_types(json_object_get(*root, nested[i]), err);
	return ret;
}
