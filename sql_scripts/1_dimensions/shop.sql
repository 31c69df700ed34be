DROP TABLE IF EXISTS dim_shop;
CREATE TABLE dim_shop AS
SELECT shop_id, name, postcode, opened FROM shops;
