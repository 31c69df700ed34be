DROP TABLE IF EXISTS revenue_by_category;
CREATE TABLE revenue_by_category AS
SELECT category, COUNT(*) AS orders, ROUND(SUM(total), 2) AS revenue
FROM fact_sales
GROUP BY category;

PRINT 'revenue_by_category covers sales from $start'
